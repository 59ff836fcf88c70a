# OPERA is a beam search, so its cell gets decoding=beam with the next three settings, and a baseline of the same.
_target_: foveate.methods.opera.Opera
beams: ${oc.select:decoding.beams,5}
length_penalty: ${oc.select:decoding.length_penalty,1.0}
count_prompt: ${oc.select:decoding.count_prompt,false}
candidates: 5
scale: 50
weight: 1.0
threshold: 15
shared_pool: false

# OPERA is a beam search of its own. Under decoding=beam it takes that search's settings, as its baseline does.
_target_: foveate.methods.opera.Opera
beams: ${oc.select:decoding.beams,5}
length_penalty: ${oc.select:decoding.length_penalty,1.0}
count_prompt: ${oc.select:decoding.count_prompt,true}
candidates: 5
scale: 50
weight: 1.0
threshold: 15
shared_pool: false

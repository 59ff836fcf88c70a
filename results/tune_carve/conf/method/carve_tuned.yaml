# Tuned for smolvlm-256m, protocol standard, on 12 samples of custom (search).
_target_: foveate.methods.carve.Carve
layers:
- 25
- 29
steps: start
lam: 0.001
p: 0.2
k: 1
general: Write a general description of the image.
suffix: '

  Answer the question using a single word or phrase.'
k_is: maximum
stretch: false
smooth: true
keep_aspect: true
with_original: true

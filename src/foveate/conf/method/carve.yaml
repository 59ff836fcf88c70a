# The released recipe, mended: the map lands on the pixels that the model saw, and k is a maximum.
_target_: foveate.methods.carve.Carve
layers: ${model.carve.layers}
steps: full # start, end or full
lam: 1.0e-8
p: 0.2 # the share of pixels above the threshold
k: 3 # regions
general: Write a general description of the image.
suffix: ${protocol.suffix.open}
k_is: maximum
stretch: false
smooth: true
keep_aspect: true
with_original: true

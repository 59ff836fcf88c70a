# Our own method: see docs/zoom.md.
_target_: foveate.methods.zoom.Zoom
layers: ${model.zoom.layers}
word_layers: ${model.zoom.word_layers}
side: 0.4 # of the first crop, as a share of the image's side
crops: 3 # the most that go through the vision tower
sharp: 2.0 # zoom further only if the answer's map has a peak this high

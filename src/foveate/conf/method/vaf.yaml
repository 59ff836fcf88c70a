_target_: foveate.methods.vaf.Vaf
layers: ${model.vaf.layers}
enhance: 1.15 # the factor on scores of the image
suppress: 0.95 # and of the system prompt

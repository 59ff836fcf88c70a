_target_: foveate.methods.vista.Vista
layers: ${model.vista.layers}
strength: ${model.vista.strength} # the authors use 0.17 on CHAIR, and 0.01 on POPE
mix_layers: ${model.vista.mix_layers}
mix: 0.3
normed: ${model.vista.normed} # apply the final norm to the states of mix_layers
shifted: false

_target_: foveate.methods.vista.Vista
layers: ${model.vista.layers}
strength: 0.17 # the authors use 0.01 on POPE
mix_layers: ${model.vista.mix_layers}
mix: 0.3
shifted: false

_target_: foveate.methods.pai.Pai
layers: ${model.pai.layers}
alpha: ${model.pai.alpha}

_target_: foveate.methods.hgai.Hgai
layers: ${model.hgai.layers}
alpha: ${model.hgai.alpha}

_target_: foveate.methods.iat.Iat
layers: ${model.iat.layers}
alpha: ${model.iat.alpha}

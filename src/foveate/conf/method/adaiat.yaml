_target_: foveate.methods.adaiat.AdaIat
layers: ${model.adaiat.layers}
alpha: ${model.adaiat.alpha}
beta: ${model.adaiat.beta}
stats: ${model.adaiat.stats}
gain: floored # max(0, 1 + alpha (M - 1))

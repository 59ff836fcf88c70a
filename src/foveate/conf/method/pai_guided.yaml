# The whole of PAI, with the settings of its README. `pai` is the attention half, as in AdaIAT's table.
_target_: foveate.methods.pai.GuidedPai
layers: ${model.pai.layers}
alpha: 0.2
gamma: 1.1
cutoff: 0.1

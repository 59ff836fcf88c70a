# As the authors' code runs: sinks keep the share that the paper removes, and the last layer is edited too.
defaults: [var, _self_]
layers: ${model.var.released_layers}
keep: 0.6

# As the authors' code runs on CHAIR. On POPE it keeps 100 tokens.
defaults: [sid, _self_]
layer: 2
keep: 50
greedy_cutoff: false # beta applies only when tokens are sampled

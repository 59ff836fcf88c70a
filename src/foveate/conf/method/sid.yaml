_target_: foveate.methods.sid.Sid
alpha: 0.5
beta: 0.1
layer: 3 # the first that sees only the kept tokens
keep: 0.1 # a share of the image's tokens, or from 1 up their number
greedy_cutoff: true

_target_: foveate.methods.only.Only
layer: 0
threshold: 0.25 # the authors use 0.2 on POPE
boost: 3.0
alpha: 1.0
beta: 0.1

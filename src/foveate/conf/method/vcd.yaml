_target_: foveate.methods.vcd.Vcd
alpha: 1.0
beta: 0.1
noise_step: 500 # of 999
noise_seed: null # null gives each sample noise of its own
first_step_only: false

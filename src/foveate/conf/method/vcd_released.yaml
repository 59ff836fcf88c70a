# As the authors' code ran at publication: only the first token sees the noisy image.
defaults: [vcd, _self_]
first_step_only: true

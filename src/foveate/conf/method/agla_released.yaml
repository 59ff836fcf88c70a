# As the authors' code runs: only the first token sees the masked image.
defaults: [agla, _self_]
first_step_only: true

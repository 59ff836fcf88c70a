# As the authors' code runs, which adds 1 to the first number of layer 0's direction.
defaults: [vista, _self_]
strength: 0.17
normed: false
shifted: true

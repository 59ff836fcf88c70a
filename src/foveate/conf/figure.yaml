defaults: [run, _self_]

sample: null # an id; null is the caption on which the first method hallucinates most
word: null # also draw each method's attention at this word, which runs the model
layers: null # [first,last] of those maps; null is all
methods: [] # only these, in this order
# `model`, `dataset` and `seed` choose among the run's cells. `label`, `store` and `data` are as for `foveate report`.

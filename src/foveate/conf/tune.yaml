defaults: [run, _self_]

# Takes the overrides of `foveate run`, for one model, dataset and method. The method's own settings are the defaults
# that the winner is tested against.
search: # every combination of the settings that the method has; null leaves one alone, +search.KEY=[...] adds one
  layers: auto # the default window, and four of its width spread over the model's depth; or [[10,14],[20,25]]
  alpha: auto # the default times 1/3, 2/3, 1 and 4/3
  beta: [0.25, 0.5, 0.75]
  lam: [1.0e-8, 1.0e-3]
  p: [0.05, 0.2, 0.4]
  k: [1, 3]
  side: [0.3, 0.4, 0.5]
held_out: 0.5 # the share of images that the search never sees, drawn with `seed`
max_fall: 0 # steering may lower F1 and Distinct-1 by this share of the baseline's
metric: null # null is the benchmark's headline; target_kept and magnification search without answering
min_magnification: 2 # with metric=target_kept, which the whole image would otherwise win
min_target_kept: 50 # with metric=magnification, in percent

name: tune
grid: {method: carve}

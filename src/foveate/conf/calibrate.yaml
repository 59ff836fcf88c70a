# Takes the overrides of `foveate run`. What is measured, and its settings, are in analysis/calibration/method.
defaults:
  - run
  - optional analysis/calibration@dataset: ${dataset}
  - optional analysis/calibration/method@_global_: ${method}
  - _self_
  - override dataset: chair

name: calibrate

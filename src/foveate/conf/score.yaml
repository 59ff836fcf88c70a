defaults:
  - model: null # if named, the scores are compared with its published ones
  - dataset: custom
  - protocol: standard
  - logger: none
  - _self_

predictions: null # JSONL with id and prediction, or image_id and caption; several files are separated by commas
limit: null # the first N samples
data: null # a folder with local copies of the benchmarks
name: score
output: outputs/${name}
reference: null # the file that the others are compared with
paper: null
note: ""

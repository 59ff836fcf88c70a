defaults:
  - model: null # if named, the scores are compared with its published ones
  - dataset: custom
  - protocol: standard
  - logger: none
  - judge
  - _self_

predictions: null # another tool's file of answers, or MME's folder; several are separated by commas
id_field: null # for a file that can be read in two ways
reply_field: null
limit: null # the first N samples
data: null # a folder with local copies of the benchmarks
# judge.url and judge.model name the judge of mmhal, shr and openchair; `--cfg job` prints its other settings
dry_run: false # only say how many requests a judge would get
name: score
output: outputs/${name}
reference: null # the file that the others are compared with
label: null # the method's name in tables, such as Ours, or names by method, such as {carve: Ours}
columns: [] # of the main table, each METRIC, DATASET/METRIC or DATASET/SPLIT/METRIC; empty is those that papers quote
rows: [] # the methods that come first in the main table
paper: null
note: ""
statistics: store/statistics # the models' presets refer to it, though scoring reads nothing there

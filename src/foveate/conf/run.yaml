defaults:
  - model: smolvlm-256m
  - method: baseline
  - method@steer: null # written `steer=pai`
  - dataset: demo
  - protocol: standard
  - decoding: greedy
  - logger: none
  - judge
  - _self_
  - experiment@_global_: null # written `experiment=demo`

limit: null # the first N samples
subset: null # a seeded draw of N samples, made before `limit`
seed: 0
max_new_tokens: null # null is the protocol's limit for the task
dtype: auto # float32 on a CPU; on a GPU the protocol's, or else the model's own
data: null # a folder with local copies of the benchmarks
# judge.url and judge.model name the judge of mmhal, shr and openchair; `--cfg job` prints its other settings

device: auto # cpu or cuda
workers: null # null is as many as the GPUs can hold copies of the model
gpus_per_worker: null # spread each model over this many GPUs; null is the fewest that hold it
batch_size: null # null is chosen from free memory
compile: false # compile the decoder with torch.compile, and on a GPU replay it as CUDA graphs
dry_run: false
latency: 0 # also time this many samples of each cell, alone and at batch 1

name: run
store: store
reuse: exact # any also accepts stored results from other code, versions, devices or runs
resume: false # continue the run in the output folder, with the answers of your own code
statistics: ${store}/statistics # where `foveate calibrate` writes
output: outputs/${name}
pictures: 0 # save this many pictures of where each method looked
reference: null # the method that the others are compared with; null is the baseline
label: null # the method's name in tables, such as Ours, or names by method, such as {carve: Ours}
columns: [] # of the main table, each METRIC, DATASET/METRIC or DATASET/SPLIT/METRIC; empty is those that papers quote
rows: [] # the methods that come first in the main table
paper: null # an experiment's published table
note: "" # shown with the tables
grid: {} # an experiment's overrides for all its cells
cells: [] # and those of each group of cells

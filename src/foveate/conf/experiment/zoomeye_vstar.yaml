name: zoomeye_vstar
note: Options are ranked by their loss, as in ZoomEye's code. The examples that teach the model to name cues are ours.
grid:
  model: llava-1.5-7b
  dataset: vstar
  protocol: zoomeye
cells:
  - {method: baseline}
  - {method: zoomeye, method.threshold: 0.8}

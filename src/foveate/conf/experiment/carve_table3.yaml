name: carve_table3
note: >-
  The authors' protocol, released method and dtype (bfloat16; float16 on a GPU that lacks it; float32 on a CPU).
  Departures from their code:
  attention scores and their means are in float32; ViCrop's answers stop at 32 tokens, not 20;
  the SAM, YOLO and CLIP crops were not checked against any released code.
latency: 50
grid:
  model: llava-1.5-7b
  dataset: textvqa
  protocol: carve
  method: baseline,sam_crop,yolo_crop,clip_crop,vicrop_rel_att,vicrop_grad_att,vicrop_pure_grad,carve_released
paper:
  table: carve_table3
  title: Accuracy and latency, in the layout of CARVE's Table 3
  rows: {Model: model, Measure: metric}
  columns: method
  metrics: [accuracy, latency_seconds]
  names: {baseline: Original, sam_crop: SAM, yolo_crop: YOLO, clip_crop: CLIP, carve_released: CARVE}

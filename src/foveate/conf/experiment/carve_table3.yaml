# @package _global_
name: carve_table3
note: The authors' protocol and the released method, defects included (see docs/methods.md).
latency: 50
grid:
  model: llava-1.5-7b
  dataset: textvqa
  protocol: carve
  method: baseline,sam_crop,yolo_crop,clip_crop,vicrop_rel_att,vicrop_grad_att,vicrop_pure_grad,carve_released

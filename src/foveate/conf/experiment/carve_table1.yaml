# @package _global_
name: carve_table1
note: The authors' protocol and the released method, defects included (see docs/methods.md).
grid:
  model: qwen2.5-vl-3b,qwen2.5-vl-7b,llava-1.5-7b,llava-1.5-13b
  dataset: aokvqa,pope,vstar,textvqa
  protocol: carve
cells:
  - {method: baseline}
  - {method: carve_released, method.steps: "start,end,full"}

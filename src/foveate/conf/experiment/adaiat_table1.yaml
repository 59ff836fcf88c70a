# @package _global_
name: adaiat_table1
note: The authors' protocol and the released method, defects included (see docs/methods.md).
grid:
  model: llava-1.5-7b,llava-1.5-13b,janus-pro-7b,qwen2.5-vl-7b
  dataset: chair
  protocol: adaiat
cells:
  - {decoding: sample, method: "baseline,adaiat_released"}
  - {method: "baseline,pai,hgai,iat,adaiat_released"}

name: adaiat_table1
note: >-
  The authors' protocol, released method and dtype (float16 for LLaVA; float32 on a CPU). Departures from their code:
  attention scores are edited in float32. Qwen keeps its repetition penalty of 1.05, as in their code.
  They released no sampling settings, no code for Janus-Pro, no working AdaIAT for Qwen and no statistics for
  LLaVA-1.5-13B or Janus-Pro, so those are ours.
grid:
  model: llava-1.5-7b,llava-1.5-13b,janus-pro-7b,qwen2.5-vl-7b
  dataset: chair
  protocol: adaiat
cells:
  - {decoding: sample, method: "baseline,adaiat_released"}
  - {method: "baseline,pai,hgai,iat,adaiat_released"}
paper:
  table: adaiat_table1
  title: Captions, in the layout of AdaIAT's Table 1
  rows: {Model: model, Decoding: decoding.name, Method: method}
  columns: metric
  metrics: [chair_s, chair_i, f1, distinct_1]
  names: {baseline: Original, adaiat_released: AdaIAT}
  free_settings: [method.stats] # this experiment calibrates the models whose statistics were not released

name: carve_table2
note: >-
  The authors' protocol, released method and dtype (bfloat16; float16 on a GPU that lacks it; float32 on a CPU).
  Departures from their code:
  Qwen's repetition penalty of 1.05 is off, where they apply it to CARVE's final answer;
  Qwen's map lies on its true token grid, which they can misjudge;
  attention scores and their means are in float32. A-OKVQA's direct answers and V*'s full questions are our reading of the paper.
grid:
  model: qwen2.5-vl-3b,qwen2.5-vl-7b,llava-1.5-7b,llava-1.5-13b
  dataset: aokvqa,pope,vstar,textvqa
  protocol: carve
cells:
  - {method: baseline}
  - {method: carve_released, method.layers: "[14,14],[20,20],[25,25],[10,15],[15,20],[20,25]"}
paper:
  table: carve_table2
  title: Accuracy by layers, in the layout of CARVE's Table 2
  rows: {Model: model, Layers: method.layers}
  columns: dataset
  metrics: [accuracy]
  relative_gains: true
  names: {baseline: w/o CARVE}

name: carve_figure7
note: >-
  The authors' protocol, released method and dtype (bfloat16; float16 on a GPU that lacks it; float32 on a CPU).
  Departures from their code:
  k is a maximum, since the released rule mostly ignores it;
  Qwen's repetition penalty of 1.05 is off, where they apply it to CARVE's final answer;
  Qwen's map lies on its true token grid, which they can misjudge;
  attention scores and their means are in float32; the subset and the grid are ours.
grid: {model: "qwen2.5-vl-3b,qwen2.5-vl-7b", dataset: textvqa, protocol: carve, subset: 1000}
cells:
  - {method: baseline}
  - {method: carve, method.stretch: true, method.p: "0.2,0.4,0.6,0.8,1.0", method.k: "1,2,3,4,5"}
paper:
  title: Accuracy, in the layout of CARVE's Figure 7
  rows: {Model: model, p: method.p}
  columns: method.k
  column_prefix: "K = "
  metrics: [accuracy]
  names: {baseline: w/o CARVE}

name: carve_table4
note: >-
  The authors' protocol, released method and dtype (bfloat16; float16 on a GPU that lacks it; float32 on a CPU).
  Departures from their code:
  Qwen's repetition penalty of 1.05 is off, where they apply it to CARVE's final answer;
  Qwen's map lies on its true token grid, which they can misjudge;
  attention scores and their means are in float32; the subsets are our own seeded draws.
grid: {model: qwen2.5-vl-3b, dataset: textvqa, protocol: carve, subset: 1000, seed: range(10)}
cells:
  - method: baseline
  - method: carve_released
    method.general: >-
      'Write a general description of the image.',
      'Describe this image in detail.',
      'Provide a comprehensive overview of the image.',
      'What do you see in this image?',
      'Explain what appears in the image.'
paper:
  table: carve_table4
  title: Means over seeds, in the layout of CARVE's Table 4
  rows: {Model: model, General instruction: method.general}
  columns: metric
  metrics: [accuracy, accuracy_std, relative_gain]
  names: {baseline: w/o CARVE}

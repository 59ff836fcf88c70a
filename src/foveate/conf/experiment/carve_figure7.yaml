# @package _global_
name: carve_figure7
note: The authors' protocol and the released method, but with k as a maximum, since the released rule mostly ignores it.
grid: {model: "qwen2.5-vl-3b,qwen2.5-vl-7b", dataset: textvqa, protocol: carve, subset: 1000}
cells:
  - {method: baseline}
  - {method: carve, method.stretch: true, method.p: "0.2,0.4,0.6,0.8,1.0", method.k: "1,2,3,4,5"}

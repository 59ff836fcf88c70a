# @package _global_
name: demo
note: An illustration on a small single-tile model, not a benchmark.
pictures: 6
grid: {model: smolvlm-256m, dataset: demo}
cells:
  - {method: baseline}
  # Settings for a sign that covers 0.2% of its photo.
  - {method: carve, method.steps: start, method.layers: "[20,25]", method.lam: 0.001, method.p: 0.05, method.k: 1}
  - {method: "baseline,pai,hgai,iat", dataset.part: captions, max_new_tokens: 64}

# @package _global_
name: demo
note: >-
  An illustration on a small single-tile model, not a benchmark.
  CARVE is set for small signs (steps=start layers=[20,25] lam=0.001 p=0.05 k=1); its defaults read far fewer.
  AdaIAT's statistics here rest on only 146 real and 22 hallucinated mentions in 24 captions.
pictures: 6
protocol: {max_new_tokens: {caption: 64}}
grid: {model: smolvlm-256m}
cells:
  - {dataset: demo, method: baseline}
  # Settings for a sign that covers a thousandth or two of its photo.
  - dataset: demo
    method: carve
    method.steps: start
    method.layers: "[20,25]"
    method.lam: 0.001
    method.p: 0.05
    method.k: 1
  - {dataset: demo_captions, method: "baseline,pai,hgai,iat,adaiat", method.stats: demo}

name: demo
note: >-
  An illustration, not a benchmark: small signs drawn on four photos, and two captions.
  All settings are the defaults, with AdaIAT calibrated on only 24 captions.
pictures: 6
protocol: {max_new_tokens: {caption: 64}}
grid: {model: smolvlm-256m}
cells:
  - {dataset: demo, method: "baseline,zoom,carve"}
  - {dataset: demo_captions, method: "baseline,pai,adaiat", method.stats: demo}

# For `foveate calibrate`: the statistics that AdaIAT's Table 1 needs and its authors did not release.
grid:
  model: llava-1.5-13b,janus-pro-7b
  protocol: adaiat
  skip_published: true

# For `foveate calibrate`: the directions that experiment=rivals needs for VTI.
grid:
  model: llava-1.5-7b
  protocol: adaiat
  method: vti

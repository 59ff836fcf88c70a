_target_: foveate.methods.vti.Vti
directions: ${statistics}/${model.name}-vti.safetensors # from `foveate calibrate method=vti`
vision_strength: 0.9
text_strength: 0.9

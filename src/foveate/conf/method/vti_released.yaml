# With directions that `foveate calibrate method=vti_released` has made as the authors' code does.
defaults: [vti, _self_]
directions: ${statistics}/${model.name}-vti_released.safetensors

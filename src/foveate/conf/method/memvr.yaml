_target_: foveate.methods.memvr.MemVr
layers: ${model.memvr.layers} # whose uncertainty is measured; the next layer's MLP is edited
ratio: 0.12
threshold: 0.75

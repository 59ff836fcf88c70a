_target_: foveate.methods.controls.RandomCrop
area: 0.2 # as much as CARVE's mask keeps at most

_target_: foveate.methods.controls.SecondLook

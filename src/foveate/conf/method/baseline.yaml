_target_: foveate.methods.baseline.Baseline

_target_: foveate.methods.icd.Icd
alpha: 1.0
beta: 0.1
disturbance: You are a confused objects detector to provide a fuzzy overview or impression of the image.

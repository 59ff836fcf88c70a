_target_: foveate.methods.zoomeye.ZoomEye
threshold: 0.6 # the released code's; the paper reports 0.8
size: ${model.zoomeye.size}
with_original: ${model.zoomeye.with_original}
cues: null # what to look for, such as [cup,spoon]; null asks the model

_target_: foveate.methods.spin.Spin
layers: ${model.spin.layers}
keep: 0.95 # the share of the heads that are left alone; the authors use 0.8 on POPE
scale: 0.08 # of the others; 0.1 on POPE
question_too: false # true also edits the prompt's tokens after the image, as the paper says

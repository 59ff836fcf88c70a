_target_: foveate.methods.deco.Deco
exits: ${model.deco.exits}
alpha: 0.6
top_k: 20
top_p: 0.9

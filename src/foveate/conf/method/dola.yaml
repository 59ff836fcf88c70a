_target_: foveate.methods.dola.Dola
exits: ${model.dola.exits}
alpha: 1.0
beta: 0.1
normed: true
reverse_kl: false

_target_: foveate.methods.var.Var
layers: ${model.var.layers}
dims: ${model.var.dims} # where a sink's hidden state is massive; null is anywhere
tau: ${model.var.tau}
min_mass: 0.2
max_share: 0.5
keep: 0.4 # the share of its attention that a sink keeps

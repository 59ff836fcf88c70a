# As AvisC's code runs it, since the authors released none: with a cutoff, and without the paper's gate.
_target_: foveate.methods.m3id.M3id
lam: 0.02
beta: 0.1
confidence: null # the gate, such as 0.3

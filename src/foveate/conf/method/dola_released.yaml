# HALC's port to LLaVA: early exits skip the final norm, and the divergence has its arguments reversed.
defaults: [dola, _self_]
normed: false
reverse_kl: true

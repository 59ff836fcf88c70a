# Tuned for smolvlm-256m, protocol standard, on 15 samples of chair (search).
_target_: foveate.methods.iat.Iat
layers:
- 18
- 29
alpha: 0.3

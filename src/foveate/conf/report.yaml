defaults: [run, _self_]

# `output` names the folder of an earlier run or score. `logger`, `pictures` and `store` may differ from that run's.

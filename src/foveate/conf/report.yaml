defaults: [run, _self_]

# One folder is rebuilt in place. `reference`, `logger`, `pictures`, `store` and `judge` may differ from its run's.
# Several folders are combined into `output`, which is then outputs/report by default.

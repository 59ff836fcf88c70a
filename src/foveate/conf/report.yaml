defaults: [run, _self_]

# One folder is rebuilt in place. These may differ from its run's: `reference`, `label`, `columns`, `rows`, `logger`,
# `pictures`, `store`, `judge`, `data` and a dataset's paths.
# Several folders are combined into `output`, which is then outputs/report by default.

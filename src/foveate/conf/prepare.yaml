defaults: [run, _self_]

# Takes the overrides of `foveate run`. The model is fetched only if one is named.

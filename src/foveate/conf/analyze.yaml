defaults:
  - run
  - analysis: carve
  - _self_

# Takes the overrides of `foveate run`, for one model and dataset.
# analysis=carve uses the settings of method=carve. It also takes
#   analysis.examples=3: the first samples, which get figures of their own
#   analysis.shares=[1,0.8,...]: the values of p at which they are masked
# analysis=adaiat runs method=baseline,pai,hgai,iat,adaiat on dataset=chair, unless you name others.
name: analysis_${analysis.name}

# The settings of AdaIAT's released code.
defaults: [standard, _self_]
name: adaiat
system: ${oc.select:model.authors.adaiat_system,null}
fit: ${oc.select:model.authors.adaiat_fit,null}
repetition_penalty: ${oc.select:model.authors.adaiat_repetition_penalty,1.0}
scorer: official

# The settings of ZoomEye's released code. Its prompt and padding on LLaVA-1.5 are the same as AdaIAT's.
defaults: [standard, _self_]
name: zoomeye
system: ${oc.select:model.authors.adaiat_system,null}
fit: ${oc.select:model.authors.adaiat_fit,null}
rank_options: true

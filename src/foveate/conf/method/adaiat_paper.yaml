defaults: [adaiat, _self_]
gain: paper # 1 + alpha M

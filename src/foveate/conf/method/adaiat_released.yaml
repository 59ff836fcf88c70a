defaults: [adaiat, _self_]
gain: released # 1 + alpha (M - 1), which can make weights negative

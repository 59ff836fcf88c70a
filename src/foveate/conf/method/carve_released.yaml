# The authors' code: the map is stretched over the whole image, and max(k, p x regions found) regions are kept.
defaults: [carve, _self_]
k_is: minimum
stretch: true

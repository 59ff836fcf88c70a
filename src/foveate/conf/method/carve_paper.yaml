# Algorithm 1 to the letter: the bare instruction, a blockwise map, and the refined image alone, at the original size.
defaults: [carve, _self_]
suffix: ""
smooth: false
keep_aspect: false
with_original: false

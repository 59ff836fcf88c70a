# The authors' code cuts the tower's states into pieces across tokens, and puts no space before a caption.
defaults: [vti@_here_, _self_]
demonstrations: {as_released: true}

_target_: foveate.methods.fastv.FastV
layer: 2 # the first that lacks the tokens
ratio: 0.5 # the share of the image's tokens that go
select: once # deletes them; each_step only hides them, and chooses anew for each token

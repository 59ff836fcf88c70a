# As the paper says: the prompt's tokens after the image are edited too.
defaults: [spin, _self_]
question_too: true

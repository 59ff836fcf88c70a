# As the authors' code runs: answers that a rollback has undone can come back with the next one.
defaults: [opera, _self_]
count_prompt: true
shared_pool: true

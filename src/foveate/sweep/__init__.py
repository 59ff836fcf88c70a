"""From overrides to a scored sweep. Only `worker` imports torch.

compose     overrides to one resolved config a cell
plan        checks each cell, and names its samples (see `identity`)
launch      hands shards of the missing work to processes, torchrun or a Hydra launcher
worker      runs a shard on the engine, into the `store`
collect     reads the store and scores it
"""

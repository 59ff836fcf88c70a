"""From overrides to scored cells. A cell is one model, method, protocol and dataset.

compose     turns overrides into one resolved config per cell
settings    turns those configs, once, into typed settings
plan        checks each cell and works out its keys (see `identity`)
preflight   checks the device, its memory and the downloads
execute     hands the missing work to this process, to `processes` or to a `cluster`
worker      runs one shard of it into the `store`; only it and `generation` import torch
collect     reads the store and scores it
saved       keeps `run.json`, and the tables of earlier runs
"""

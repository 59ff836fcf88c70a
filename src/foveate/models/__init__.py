"""One small adapter for each model family, and what the adapters share.

base                          the adapter class. Each family's file overrides what that family does differently
input_format                  the settings for prompts and images
inputs, tiling, text          what a model is given: prepared images, their geometry, and prompts
folders, checkpoint, support  what is known of a checkpoint without loading it
loading, placement            from a checkpoint to an adapter, on one device or several
language, attention           transformers' decoder, as the engine runs it
compiled, cpu, patching       ways to make that faster
snapshot                      notices a network that has been changed

`input_format`, `folders`, `checkpoint` and `support` import no torch, so that planning a run stays quick.
"""

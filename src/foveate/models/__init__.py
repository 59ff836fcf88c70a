"""One small adapter for each model family, and what the adapters share.

base                   the adapter class, which each file in `families` extends
input_format           the settings for prompts and images; it imports no torch
inputs, tiling, text   what a model is given: prepared images, their geometry, and prompts
checkpoint             from a checkpoint's files to an adapter, on one device or several
runtime                transformers' decoder, as the engine runs it
"""

"""Samples in, scores out. Imports no torch.

`base.py` is the interface, and every other module here is one benchmark. What they share is in three folders:
`sources/` finds and downloads data, `formats/` reads users' files, and `scoring/` turns replies into scores.
"""

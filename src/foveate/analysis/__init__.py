"""Sweeps that measure the model rather than score it.

calibration   AdaIAT's statistics, for `foveate calibrate`
tuning/       the search for a method's settings, for `foveate tune`
figures/      the papers' analyses, for `foveate analyze`
probes        the methods that take the measurements, with `mentions` and `complexity`
"""

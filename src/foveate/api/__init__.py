"""foveate from Python: the same presets, engine and scorers as the command line."""

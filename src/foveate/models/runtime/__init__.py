"""transformers' decoder as the engine runs it, and the ways to make that faster."""

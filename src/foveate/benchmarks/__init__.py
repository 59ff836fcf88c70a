"""One file a benchmark: samples in, scores out. Imports no torch."""

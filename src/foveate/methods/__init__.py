"""One file a method, written once for all model families. Importing and checking a method needs no torch."""

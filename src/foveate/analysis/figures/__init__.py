"""`foveate analyze`: the figures of the CARVE and AdaIAT papers, each with its data."""

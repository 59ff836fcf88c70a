"""One small adapter a model family. `style` and `checkpoint` import no torch, so that plans stay quick."""

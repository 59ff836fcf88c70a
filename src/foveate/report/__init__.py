"""Statistics, tables, figures, the HTML page and wandb. Reads records only, and imports no torch."""

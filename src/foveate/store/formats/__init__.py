"""One reader for what each earlier release stored. Nothing else knows of older formats."""

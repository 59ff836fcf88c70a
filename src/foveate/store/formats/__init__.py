"""One reader for what each earlier release stored."""

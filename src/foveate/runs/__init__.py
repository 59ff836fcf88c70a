"""A run from start to end, and a saved run scored again."""

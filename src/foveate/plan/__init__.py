"""What a run will do, checked before a model loads: its cells, their keys, and the answers that the store lacks."""

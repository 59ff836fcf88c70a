"""The answers on disk, and the keys under which they are kept."""

"""The files that users bring: their questions, and the answers that other tools wrote."""

"""Execution of a game: planning, chunks, workers, metrics and results."""

"""Evolutionary algorithms, one per file, and the populations that they act on."""

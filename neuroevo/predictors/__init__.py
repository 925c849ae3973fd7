"""Predictor architectures, one per file."""

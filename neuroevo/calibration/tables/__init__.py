"""Relevance from a table of evaluations: layout detection, column encoding and analysis."""

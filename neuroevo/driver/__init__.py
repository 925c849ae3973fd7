"""Runs jobs for Python callers and the command line, and connects results to their storage and reports."""

"""Calibration runs, and games as their objective."""

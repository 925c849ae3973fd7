"""Calibration and relevance estimation. It sees an objective, never a game."""

"""Figures, HTML reports, text tables and TensorBoard events, as functions of results."""

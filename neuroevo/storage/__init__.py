"""Output directories: the run lifecycle, checkpoints, migrations and loading."""

"""The command line: config composition, tasks, sweepers and terminal output. Only this package imports Hydra."""

"""Every use of Hydra's private API. `--help` and worker processes import this package, so it must not import torch."""

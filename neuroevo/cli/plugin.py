"""Registers the sweepers `cre` and `neuroevo` with Hydra. Installed as hydra_plugins.neuroevo_cre.

Every Hydra app imports this module at start, so it must not import neuroevo.
"""

import pkgutil
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper


class LazySweeper(Sweeper):
    """A proxy that imports the sweeper class at the path `implementation` and constructs it with `options`."""

    def __init__(self, implementation: str, **options: Any) -> None:
        self._sweeper = pkgutil.resolve_name(implementation)(**options)

    def setup(self, **context: Any) -> None:
        """Pass Hydra's keyword arguments `context` to the sweeper."""
        self._sweeper.setup(**context)

    def sweep(self, arguments: list[str]) -> Any:
        """Return the result of the sweep over the overrides `arguments`."""
        return self._sweeper.sweep(arguments)


_LAZY = {"_target_": f"{__name__}.LazySweeper", "params": None}
# None leaves an option at the default of neuroevo.Calibration.
_CRE = {
    "direction": "minimize",
    "repeats": 1,
    "accept_changes": False,
    **dict.fromkeys(["iterations", "searches", "patience", "seed", "seed_key"]),
    "n_trials": None,  # the Optuna sweeper's option, declared so that the sweeper can name its replacement
}
ConfigStore.instance().store(
    "cre",
    {**_LAZY, "implementation": "neuroevo.cli.cre_sweeper.CRESweeper", **_CRE},
    "hydra/sweeper",
    provider="neuroevo",
)
ConfigStore.instance().store(
    "neuroevo",
    {**_LAZY, "implementation": "neuroevo.cli.grid_sweeper.GridSweeper"},
    "hydra/sweeper",
    provider="neuroevo",
)

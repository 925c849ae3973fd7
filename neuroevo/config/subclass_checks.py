"""Checks that a user's subclass defines the methods that its base class calls, under their current names."""

from neuroevo.config.errors import ContractError

_FORMER_NAMES = {
    "initialize_genes": "first_genes", "vary_offspring": "vary", "select_survivors": "select",
    "count_weights": "size", "initialize_weights": "first_weights", "compute_outputs": "forecast",
    "score_members": "assess", "estimate_work": "work", "repair_offspring": "adjust", "check_compatibility": "check",
    "count_cases": "cases", "count_transient_steps": "first_measured", "get_group_ranges": "group_ranges",
    "get_group_specs": "kinds", "get_search_space": "searched", "list_layers": "layers",
    "build_peers": "peers", "check_agent_count": "check", "compute_habits": "conduct", "build_network": "connect",
    "evolve_strategies": "evolve",
}  # fmt: skip
"""The name in version 0.1 of each overridable method that has been renamed."""


def check_subclass(cls: type) -> None:
    """Raise a ContractError if `cls` overrides a method under its former name, or leaves an abstract one undefined."""
    for name, former_name in _FORMER_NAMES.items():
        if callable(getattr(cls, former_name, None)) and hasattr(cls, name):
            owner = next(base for base in cls.__mro__ if name in vars(base) or former_name in vars(base))
            if name not in vars(owner):
                raise ContractError(f"{owner.__name__}.{former_name} is never called: rename it to {name}")
    if missing := getattr(cls, "__abstractmethods__", ()):
        raise ContractError(f"{cls.__name__} must define {' and '.join(sorted(missing))}")

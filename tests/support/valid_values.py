"""Valid values of every field of the built-in config classes, taken from the manual and not from their types."""

import torch

from neuroevo.config.base import Config


def build_linear_network(memory):
    """Return a module with `memory` inputs and no hidden layer."""
    return torch.nn.Linear(memory, 1)


def build_hidden_network(memory):
    """Return a module with `memory` inputs and one hidden layer."""
    return torch.nn.Sequential(torch.nn.Linear(memory, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1))


SHARES = [0.15, 0.9, 0, 1]
ACTIVATIONS = ["tanh", "relu", "linear", "sigmoid"]

# By field name. The first two values are ordinary ones; the others lie on the limits.
VALID_VALUES = {
    "agents": [7, 5, 3, 1],
    "transient": [1, 2, 0, 1000],
    "memory": [2, 4, 1],
    "retention": SHARES,
    "capacity": [*SHARES, {"steps": [0, 2], "values": [0.2, 0.8]}, {"first": 0, "last": 1}],
    "windows": [3, 5, 1],
    "sampling": ["latest", "recent", "whole"],
    "horizon": [2, 4, 1, 1000],
    "inputs": ["shares", "counts"],
    "bars": [2, 3, 1],
    "network": [{"_target_": "neuroevo.Grown"}],
    "neighbors": [2, 1, None],
    "public_history": [True],
    "hidden": [2, 4, 1],
    "depth": [2, 1, 0],
    "activation": ACTIVATIONS,
    "output": ACTIVATIONS,
    "width": [0.1, 3, 0],
    "absolute": [False, True],
    "threshold": SHARES,
    "parents": [3, 4, 1],
    "offspring": [23, 27, None],
    "elites": [2, 0],
    "tournament_size": [2, 5, 1],
    "crossover": ["blend", "uniform"],
    "crossover_rate": SHARES,
    "alpha": [0.1, 2, 0],
    "mutation_rate": SHARES,
    "covariance": ["diagonal", "full", "auto"],
    "cell": ["gru", "elman"],
    "sigma": [0.3, 5, 0, 100],
    "bound": [0.05, 3, None, 1e30],
    "generations": [2, 3, 1],
    "table_bits": [19, None],
    "noise": ["fresh", "table"],
    "adaptation": [0.2, 3, 0],
    "nonviable": [1, 3, 0],
    "vulnerability": ["low", 30, "moderate", "high", 0],
    "start": [0.3, 0.8],
    "ceiling": [0.9, 3],
    "learning": [0.2, 4, 0],
    "elasticity": [0.3, 0.9, 1],
    "depreciation": SHARES,
    "gas_decay": SHARES,
    "emission": [0.1, 0.5, 0],
    "subsistence": [0.5, 2, 1e-9],
    "first_capital": [0.2, 5, 0],
    "niche": SHARES,
    "warmup": [1, 3, 0],
    "discount": SHARES,
    "connectivity": [3, 5.5, 2, 30],
    "triangles": [0.1, 0.99, 0],
    "innovation_rate": SHARES,
    "innovation_size": SHARES,
    "imitation_rate": SHARES,
    "imitation_weight": SHARES,
    "imitation_threshold": SHARES,
    "innovation_rank": SHARES,
    "imitation_rank": SHARES,
    "trial": [2, 3, 1],
    "demand": [2, 0.5],
    "cost": [0.3, 0.6, 0],
    "rounds": [2, 5, 1],
    **{name: [-2, 9, 0] for name in ("reward", "temptation", "sucker", "punishment")},
    "group_size": [2, 6],
    "self_play": [True, False],
    "temperature": [3, 0.01],
}

# Values that are valid only beside the other values of the configs in test_key_usage.py.
DEPENDENT_VALUES = {
    "groups": [{"a": {"memory": 1}, "b": {}}],
    "network": [build_hidden_network],
    "public_history": [False],
    "source": ["newman_watts_strogatz_graph"],
    "arguments": [{"k": 6, "p": 0.5}],
    "neighborhood": ["von_neumann", "moore"],
    "periodic": [False, True],
    "node_order": ["insertion"],
    "weight": [None],
    "steps": [[0, 3]],
    "values": [[0.9, 0.1]],
    "ramp": [True],
    "period": [5],
    "first": [0.5],
    "last": [0.5],
}

# By class and field name, where the field's meaning or its valid values differ from the above.
CLASS_VALUES = {
    ("ElFarol", "network"): [{"_target_": "neuroevo.Grown"}],
    ("Dilemma", "agents"): [24],
    ("Dilemma", "noise"): SHARES,
    ("Dilemma", "matching"): ["round_robin"],
    ("Dilemma", "network"): [{"_target_": "neuroevo.Grown"}],
    ("SocialEvolution", "rule"): ["best", "fermi"],
    ("SocialEvolution", "tournament_size"): [5],
    ("SocialEvolution", "network"): [{"_target_": "neuroevo.Grown"}],
    ("Strategy", "rule"): ["tit_for_tat"],
}


def list_value_keys(config):
    """Return (dotted key, owner, field name) for each field of `config` that holds no further config."""
    return [entry for entry in config.iter_fields() if not isinstance(getattr(*entry[1:]), Config)]

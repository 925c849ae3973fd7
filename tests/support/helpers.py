"""Assertions, readers of output directories and reference networks that the tests share."""

import collections
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from neuroevo.core.rng import CounterRNG, derive_replicate_keys
from neuroevo.core.step import Step

COMMAND = str(Path(sys.executable).with_name("neuroevo"))


def create_step(rows=2, agents=5, total=10, seed=0, device="cpu", index=None):
    step = Step(CounterRNG(derive_replicate_keys(seed, range(rows)), torch.device(device)), agents, total)
    if index is not None:
        step.rng.set_step(index)
    return step


def compute_standard_error(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))


def assert_within_sampling_error(values, expected, error=0.0):
    """Within 3.5 combined standard errors."""
    assert abs(np.mean(values) - expected) <= 3.5 * np.hypot(compute_standard_error(values), error)


def assert_same_mean(first, second):
    assert_within_sampling_error(first, np.mean(second), compute_standard_error(second))


def build_torch_network(weights, widths, activation="sigmoid", output="sigmoid"):
    """The torch.nn network that has the flat `weights` of an MLP."""
    classes = {"sigmoid": torch.nn.Sigmoid, "tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "linear": torch.nn.Identity}
    layers = []
    for fan_in, fan_out in itertools.pairwise(widths):
        layer, weights = weights[: (fan_in + 1) * fan_out].view(fan_out, -1), weights[(fan_in + 1) * fan_out :]
        linear = torch.nn.Linear(fan_in, fan_out).requires_grad_(False)
        linear.load_state_dict({"weight": layer[:, :-1], "bias": layer[:, -1]})
        layers += [linear, classes[activation if len(weights) else output]()]
    return torch.nn.Sequential(*layers)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"}


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def read_scalars(directory):
    """Every scalar in the directory's event files, as TensorBoard's own reader finds them, duplicates included."""
    points = collections.defaultdict(list)
    for path in sorted(Path(directory).glob("events.out.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points[value.tag].append((event.step, value.simple_value))
    return dict(points)


def assert_same_results(directory, reference):
    """The tables, the TensorBoard scalars and the summary are identical, apart from the time and the config."""
    tables = {path.name: path.read_bytes() for path in Path(reference).glob("*.csv")}
    assert tables
    assert {path.name: path.read_bytes() for path in Path(directory).glob("*.csv")} == tables
    assert read_scalars(directory) == read_scalars(reference)
    ignored = {"seconds": 0, "config": 0}
    assert read_summary(directory) | ignored == read_summary(reference) | ignored

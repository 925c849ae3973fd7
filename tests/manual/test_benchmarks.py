"""The benchmarks behind the manual's figures, at small sizes. Those that need a peer library are not run."""

import importlib
from pathlib import Path

import pytest

from support.analytic_games import Autoregression

pytestmark = pytest.mark.slow


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_economy_reference_agrees_with_the_calibration(import_benchmark):
    table = import_benchmark("accuracy").measure_economy([0], point_count=64, agents=10, steps=20)
    reference, calibrated = table.loc["brute force"], table.loc["seed 0"]
    assert (reference["relevance_low"] <= calibrated["relevance_high"]).all()
    assert (calibrated["relevance_low"] <= reference["relevance_high"]).all()


def test_recovery_identifies_the_level_but_not_the_dummy(import_benchmark):
    space = {"game.level": (-3, 3), "game.dummy": (0, 1)}
    table = import_benchmark("studies").measure_recovery(Autoregression(), "value", space, [0], iterations=5)
    assert table["identified"].to_dict() == {"game.level": 1, "game.dummy": 0}


def test_intervals_without_noise_are_narrow_and_cover(import_benchmark):
    scores = import_benchmark("relevance").score_intervals("additive", "none", 0)
    assert scores["coverage"] >= 0.9
    assert scores["width"] < 0.2


def test_sensitivity_error_is_small(import_benchmark):
    assert import_benchmark("studies").measure_sensitivity((512,))["error"].item() < 0.05


def test_timings_are_positive(import_benchmark):
    populations, speed = import_benchmark("populations"), import_benchmark("speed")
    assert populations.time_populations(populations.ALGORITHMS["SimpleGA"], 2) > 0
    assert speed.time_neuroevo(speed.ElFarol(agents=10), 2, 20, compile=False) > 0
    assert import_benchmark("games").measure_lattice(100, steps=5)["ns an agent and step"] > 0
    assert import_benchmark("accuracy").measure_scaling([(100, 3)])["CPU seconds"].item() > 0

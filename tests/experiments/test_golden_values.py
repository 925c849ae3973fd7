"""Random draws, calibration seeds and first steps equal those of release 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pytest

import neuroevo
from neuroevo.config.base import build_config
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.runtime.options import RunOptions
from support.helpers import create_step

GOLDEN = json.loads((Path(__file__).parents[1] / "format_1/golden.json").read_text())


@pytest.mark.parametrize(("index", "expected"), GOLDEN["draws"].items())
def test_random_draws(index, expected):
    step = create_step(rows=2, agents=3, seed=7, index=int(index))
    assert step.uniform("a", 3).tolist() == expected["uniform"]
    assert step.integers("c", 1000, 3).tolist() == expected["integers"]
    assert step.draw_bits("d", 20, 3).tolist() == expected["bits"]
    np.testing.assert_allclose(step.normal("b", 3), expected["normal"], rtol=1e-6)


@pytest.mark.parametrize("name", GOLDEN["games"])
def test_calibration_seeds(name):
    expected = GOLDEN["games"][name]
    options = RunOptions(seed=3, steps=4, device="cpu")
    calibration = GameCalibration(build_config(expected["config"], neuroevo.Game), options, {}).calibration
    assert calibration.seed == expected["search_seed"]
    assert calibration.ask()[1][:3].tolist() == expected["run_seeds"]


@pytest.mark.parametrize("name", GOLDEN["games"])
def test_first_steps(name):
    expected = GOLDEN["games"][name]
    result = neuroevo.simulate(
        build_config(expected["config"], neuroevo.Game), steps=4, replicates=2, seed=3, device="cpu"
    )
    for metric, values in expected["series"].items():
        np.testing.assert_allclose(result.steps[metric], values, rtol=1e-4)


def test_search_settings_and_bits():
    space = {"x": (0, 1), "y": neuroevo.Range(1, 100, log=True, integer=True), "z": neuroevo.Choice(2, 10, 30)}

    def compute_performance(settings, seeds):
        return -(settings["x"] - 0.3).abs() - settings["z"] / 100

    result = neuroevo.calibrate(compute_performance, space, seed=5, repeats=1, iterations=3)
    for name, values in GOLDEN["search"]["last_settings"].items():
        np.testing.assert_allclose(result.evaluations[name].tail(3), values, rtol=1e-9)
    np.testing.assert_allclose(result.table["bits"], GOLDEN["search"]["bits"], atol=1e-9)

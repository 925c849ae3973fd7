"""The CartPole example, scored by Gymnasium."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_evolved_controller_solves_gymnasium_cartpole():
    example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/cartpole.py"))
    assert example["score_controller"](example["evolve_controller"]()) >= 475

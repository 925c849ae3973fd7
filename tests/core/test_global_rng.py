"""The library leaves the process's global generators and torch settings unchanged."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_simulate_and_calibrate_preserve_global_state():
    script = """
import sys, torch
def get_state():
    return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
torch.set_num_threads(2)
before = get_state()
import neuroevo
neuroevo.simulate(neuroevo.ElFarol(predictor=neuroevo.Module(network=lambda m: torch.nn.Linear(m, 1))), steps=2)
neuroevo.calibrate(lambda settings, seeds: settings["x"], {"x": (0, 1)}, iterations=1)
assert get_state() == before and torch.tensor(1e-40).item() * 1 > 0 and "hydra" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

"""Validation of a game calibration's options."""

import pytest

import neuroevo


@pytest.mark.parametrize("override", ["calibration.iteratons=3", "calibration.repeats=0", "calibration.metric=x"])
def test_show_refuses_invalid_calibration_key(override, run_cli):
    with pytest.raises(neuroevo.ConfigError, match="calibration"):
        run_cli("task=show", "game=minority", override)

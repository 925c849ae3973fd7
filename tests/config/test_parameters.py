"""Numeric parameters: schedules, value ranges and bounds."""

import pytest

from neuroevo import ConfigError, Economy, ElFarol, Schedule, Spread
from neuroevo.config.parameters import PerRow, get_value_range


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0, 4, 4, 4, 4]),
        ({"ramp": True}, [0, 2, 4, 4, 4, 4]),
        ({"period": 4}, [0, 0, 4, 4, 0, 0]),
        ({"ramp": True, "period": 4}, [0, 2, 4, 2, 0, 2]),
    ],
)
def test_schedule_values(options, expected):
    schedule = Schedule(steps=[0, 2], values=[0, 4], **options)
    assert [schedule.get_value(index) for index in range(6)] == expected


@pytest.mark.parametrize(
    "parameter", [(3, 1, 2), PerRow((3, 1)), Spread(first=3, last=1), Schedule(steps=[0, 5], values=[3, 1])]
)
def test_value_range_covers_steps_rows_and_agents(parameter):
    assert get_value_range(parameter) == (1, 3)


@pytest.mark.parametrize(
    ("game", "key", "value", "message"),
    [
        (ElFarol(), "capacity", True, "must be a number from 0 to 1"),
        (ElFarol(), "capacity", {"first": 0, "last": 2}, "holds 2.0, but must be"),
        (ElFarol(), "capacity", {"steps": [0, 1], "values": [0, -1]}, "holds -1.0, but must be"),
        (ElFarol(), "capacity", [0.5, 0.5], "one for each of the 100 agents"),
        (ElFarol(), "predictor.width", {"steps": [0], "values": [1]}, "cannot change during a run"),
        (Economy(), "emission", {"first": 0, "last": 1}, "cannot differ by agent"),
        (Economy(), "vulnerability", "extreme", "must be low, moderate, high, or a number"),
    ],
)
def test_invalid_value_error_names_key_and_constraint(game, key, value, message):
    with pytest.raises(ConfigError, match=message) as error:
        game.changed({key: value})
    assert error.value.key == key

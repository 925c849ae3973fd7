"""Changes, serialization and error messages of config classes."""

import json

import pytest

import neuroevo
from neuroevo import ConfigError, ElFarol, Linear
from neuroevo.config.base import build_config, unflatten_dict
from neuroevo.config.keys import flatten_dict
from support.games import GAMES


def test_changed_accepts_command_line_keys():
    game = ElFarol().changed({"game.memory": 4, "predictor.hidden": 2, "game.groups.a.memory": 3})
    assert game == ElFarol(memory=4, predictor={"hidden": 2}, groups={"a": {"memory": 3}})
    with pytest.raises(ConfigError, match="memory is given twice"):
        game.changed({"game.memory": 4, "memory": 5})


def test_changed_applies_section_before_nested_keys():
    for changes in ({"predictor": Linear(), "predictor.width": 2}, {"predictor": {"depth": 2}, "predictor.width": 2}):
        expected = ElFarol(predictor=changes["predictor"]).changed({"predictor.width": 2})
        assert ElFarol().changed(changes) == ElFarol().changed(dict(reversed(changes.items()))) == expected


@pytest.mark.parametrize("game", GAMES)
def test_json_round_trip_rebuilds_config(game):
    data = json.loads(json.dumps(game.to_dict()))
    assert build_config(data, neuroevo.Game).to_dict() == data


def test_unflatten_inverts_flatten():
    nested = {"a": {"b": {"c": 1}, "d": [2]}, "e": None}
    assert flatten_dict(nested) == {"a.b.c": 1, "a.d": [2], "e": None}
    assert unflatten_dict(flatten_dict(nested)) == nested


@pytest.mark.parametrize(("value", "error_type"), [(2.5, "int_from_float"), (0, "greater_than_equal")])
def test_nested_error_has_dotted_key_and_error_type(value, error_type):
    with pytest.raises(ConfigError) as error:
        ElFarol(evolution={"parents": value})
    assert (error.value.key, error.value.error_type) == ("evolution.parents", error_type)

"""Rejects a literal such as 1.000 for an integer key, where the point may be a thousands separator."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from neuroevo.calibration.sensitivity import SensitivityOptions
from neuroevo.cli.config import pop_game, pop_section
from neuroevo.cli.yaml_files import AMBIGUOUS_NUMBER, NumberLiteral
from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.config.keys import flatten_dict
from neuroevo.driver.configs import serialize_game
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.runtime.options import CommandOptions

_GAME_KEY = re.compile(r"(?:calibration|sensitivity)\.(?:space|environments)\.(.+?)(?:\.(?:low|high|choices))?")


def find_override_literals(overrides: Iterable[str]) -> list[NumberLiteral]:
    """Return the literals such as 1.000 in the values of the command line `overrides`."""
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return [NumberLiteral(key, text) for key, _, value in pairs for text in AMBIGUOUS_NUMBER.findall(value)]


def check_ambiguous_integers(data: Mapping[str, Any], literals: Sequence[NumberLiteral]) -> None:
    """Raise ConfigError if one of `literals` is the value of an integer key of the resolved config `data`."""
    if not literals:
        return
    candidates = {
        key: literal.text
        for key, value in flatten_dict(data).items()
        for literal in literals
        if f".{literal.key}." in f".{key}."
        and any(isinstance(item, float) and item == float(literal.text) for item in _flatten_lists(value))
    }
    if not candidates:
        return
    # The classes hold the types. Validation may fail under one reading of a literal, but rarely under both.
    validated = _validate_config(data) | _validate_config(_scale_values(data, candidates, ""))
    for key, text in candidates.items():
        field = match[1] if (match := _GAME_KEY.fullmatch(key)) else key
        if all(type(item) is int for item in _flatten_lists(validated.get(field))):
            raise ConfigError(
                key, f"={text}: is ambiguous for an integer. Write {text.replace('.', '')} or {text[:-4]}"
            )


def _flatten_lists(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flatten_lists(item)] if isinstance(value, list) else [value]


def _scale_values(value: Any, candidates: Mapping[str, str], key: str) -> Any:
    """Return `value` with the points of the literals in `candidates` read as thousands separators."""
    if isinstance(value, Mapping):
        return {name: _scale_values(item, candidates, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_scale_values(item, candidates, key) for item in value]
    return value * 1000 if key in candidates and isinstance(value, float) and value == float(candidates[key]) else value


def _validate_config(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated values of `data` by dotted key, up to the first error, which the task reports."""
    remaining = copy.deepcopy(dict(data))
    validated: dict[str, Any] = {}
    try:
        options = CommandOptions(**{key: data[key] for key in CommandOptions.model_fields if key in data})
        validated |= options.to_dict()
        game = pop_game(remaining)
        validated |= serialize_game(game)
        if sensitivity := pop_section(remaining, "sensitivity"):
            validated["sensitivity"] = SensitivityOptions(**sensitivity).to_dict()
        if calibration := pop_section(remaining, "calibration"):
            validated["calibration"] = GameCalibration(game, options, calibration).options.to_dict()
    except NeuroevoError:
        pass
    return flatten_dict(validated)

"""Rejects a config key that a sweep sets but that has no effect in any of its simulations."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from neuroevo.cli.config import pop_game
from neuroevo.cli.hydra_adapter.application import CLASS_GROUPS
from neuroevo.config.keys import flatten_dict, is_subkey
from neuroevo.games.base import Game
from neuroevo.games.key_usage import check_key_usage, find_inactive_keys
from neuroevo.runtime.options import RunOptions


def check_sweep_key_usage(configs: Sequence[Mapping[str, Any]]) -> None:
    """Raise ConfigError for a key that has no effect in any simulation among the jobs' `configs`."""
    names = (*CLASS_GROUPS, "steps")
    sections = [{name: config.get(name) for name in names} for config in configs if config["task"] == "simulate"]
    distinct_sections = list({json.dumps(section): section for section in sections}.values())
    candidates = {key for section in distinct_sections for key in flatten_dict(section)}
    games, step_counts = [], []
    for game, steps in _build_games(distinct_sections):
        inactive_keys = [entry.key for entry in find_inactive_keys(game, steps) if entry.is_error]
        candidates = {
            key for key in candidates if any(is_subkey(key, other) or is_subkey(other, key) for other in inactive_keys)
        }
        if not candidates:  # usually at the first game, which spares building thousands
            return
        games.append(game)
        step_counts.append(steps)
    check_key_usage(games, step_counts)


def _build_games(sections: Sequence[Mapping[str, Any]]) -> Iterator[tuple[Game, int]]:
    for section in sections:
        try:
            game = pop_game(copy.deepcopy(dict(section)))
            steps = RunOptions(steps=section["steps"]).steps or game.default_steps
        except Exception:  # the job reports its own error
            continue
        yield game, steps

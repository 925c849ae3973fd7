"""Expands sweep overrides into values and job configs, without a full composition for each job."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from neuroevo.cli.hydra_adapter.snapshots import SnapshotConfigLoader


def get_sweep_values(override: Override) -> list[Any]:
    """Return the values of the discrete sweep `override` as plain Python objects."""
    return [Override._convert_value(value) for value in override.sweep_iterator()]


def extract_task_config(config: DictConfig) -> Any:
    """Return `config` without Hydra's settings, as plain containers with unresolved interpolations."""
    return OmegaConf.to_container(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))


def has_default_subdirectory(config: DictConfig) -> bool:
    """Return whether `hydra.sweep.subdir` of `config` is Hydra's default, the job number."""
    return bool(config.hydra.sweep._get_node("subdir")._value() == "${hydra.job.num}")


def compose_grid(
    loader: SnapshotConfigLoader, sweep_config: DictConfig, overrides: Sequence[Override]
) -> Iterator[tuple[list[Override], DictConfig]]:
    """Yield the overrides and the config of each job in the grid that `overrides` span, in Hydra's order.

    `loader` composes once for each distinct choice of config groups and containers, with the Hydra settings of
    `sweep_config`. Scalars are then updated in place, so a yielded config is valid only until the next one.
    """
    parser = OverridesParser.create()
    axes = [parser.parse_overrides(_format_override_values(override)) for override in overrides]
    scalar_indices = [
        index
        for index, axis in enumerate(axes)
        if len(axis) > 1 and _is_independent_scalar(axis, overrides, loader, sweep_config)
    ]
    templates: dict[tuple[str | None, ...], tuple[DictConfig, bool, dict[int, Override]]] = {}
    for number, job in enumerate(map(list, itertools.product(*axes))):
        lines = [override.input_line or "" for override in job]
        template_key = tuple(None if index in scalar_indices else line for index, line in enumerate(lines))
        if template_key not in templates:
            config = loader.load_sweep_config(sweep_config, lines)
            reads_job = "${" in str(extract_task_config(config)) or not has_default_subdirectory(config)
            if len(templates) >= 1000:  # bounds the memory
                templates.clear()
            templates[template_key] = config, reads_job, dict(enumerate(job))
        config, reads_job, applied = templates[template_key]
        for index in scalar_indices:
            if applied[index] is not job[index]:
                OmegaConf.update(config, job[index].key_or_group, job[index].value())
                applied[index] = job[index]
        if reads_job:
            naming = config.hydra.job.config.override_dirname
            config.hydra.job.num, config.hydra.overrides.task = number, lines
            config.hydra.job.override_dirname = get_overrides_dirname(
                job, naming.exclude_keys, naming.item_sep, naming.kv_sep
            )
        yield job, config


def _format_override_values(override: Override) -> list[str]:
    is_sweep = override.is_sweep_override()
    values = override.sweep_string_iterator() if is_sweep else [override.get_value_element_as_str()]
    return [f"{override.get_key_element()}={value}" for value in values]


def _is_independent_scalar(
    axis: Sequence[Override], overrides: Sequence[Override], loader: SnapshotConfigLoader, sweep_config: DictConfig
) -> bool:
    """Return whether the values of `axis` can replace each other in a config, whatever the other `overrides` do."""
    key, values = axis[0].key_or_group, [override.value() for override in axis]
    paths = [f"{override.key_or_group}." for override in overrides]
    return (
        not axis[0].is_delete()
        and not key.endswith("_target_")
        and sum(path.startswith(f"{key}.") or f"{key}.".startswith(path) for path in paths) == 1
        and not any(isinstance(value, list | dict) or "${" in str(value) or value == "???" for value in values)
        and not loader.is_config_group(key, sweep_config)
    )

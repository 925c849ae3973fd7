"""Recording of a chunk's metrics: buffered on the device, copied to the CPU in blocks, and reduced to results."""

import functools
from collections.abc import Mapping, Sequence, Set
from typing import Any, NotRequired, TypedDict

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.config.errors import ContractError
from neuroevo.games.base import Game

_MIN_STEPWISE_ELEMENTS = 2**12
_RESERVED_COLUMNS = {"replicate", "step", "agent", "group", "agent_label"}

PackedMetrics = Float[Tensor, " values"]
"""All metrics of a step, flattened and concatenated in the order of their names."""


class RecordedMetrics(TypedDict):
    """A chunk's metrics and results on the CPU, as a checkpoint stores them. `done` counts the completed steps."""

    rows: int
    done: int
    series: dict[str, Float[Tensor, "rows steps"]]
    agent_sums: dict[str, Float[Tensor, "rows agents"]]
    panel: dict[str, Float[Tensor, "rows steps agents"]]
    results: dict[str, Float[Tensor, " rows"]]
    headline: list[str]
    predictors: list[dict[str, Any]]
    snapshots: NotRequired[dict[int, dict[str, Float[Tensor, " agents"]]]]
    """For a game on a network, the first row's per-agent metrics at step 0 and at the latest step."""


def get_first_measured_step(game: Game, steps: int) -> int:
    """Return the first step after the transient of `game`, or 0 if a run of `steps` steps ends within it."""
    transient_steps = game.count_transient_steps(steps)
    return transient_steps if transient_steps < steps else 0


def get_transient_notes(game: Game, steps: int) -> list[str]:
    """Return a note if a run of `steps` steps ends within the transient of `game`, otherwise an empty list."""
    transient = game.count_transient_steps(steps)
    note = f"The run ends within its transient of {transient} steps, so the results cover all its steps."
    return [note] if transient >= steps else []


def check_same_metrics(stored: Set[str], current: Set[str]) -> None:
    """Raise ContractError unless the metric names `current` are those of the `stored` steps."""
    if stored != current:
        raise ContractError(
            f"play has gained or lost the metrics {sorted(stored ^ current)} since the earlier steps or replicates of "
            "this run. Use a new directory for the changed game"
        )


def check_metric_shapes(expected: Mapping[str, Tensor], metrics: Mapping[str, Tensor]) -> None:
    """Raise ContractError unless a step's `metrics` have the names and shapes of the `expected` ones."""
    if expected.keys() != metrics.keys():
        raise ContractError(f"play must return the same metrics each step: {list(expected)} became {list(metrics)}")
    for name, value in metrics.items():
        if value.shape != (shape := expected[name].shape):
            raise ContractError(f"metric {name!r} changed shape from {tuple(shape)} to {tuple(value.shape)}")


def pack_metrics(metrics: Mapping[str, Tensor]) -> PackedMetrics:
    """Return a step's `metrics` as one float32 vector."""
    return torch.cat([metrics[name].float().flatten() for name in sorted(metrics)])


class MetricsBuffer:
    """Records in `data` the metrics of `rows` runs of `game` over `steps` steps.

    A per-agent metric is reduced to means over the agents and over the steps. `with_panel` also keeps every value.
    The steps have `padded_rows` rows, of which those after the first `rows` are discarded.
    """

    def __init__(self, game: Game, rows: int, steps: int, *, padded_rows: int, with_panel: bool) -> None:
        self._padded_rows, self._has_network = padded_rows, game.get_network() is not None
        self._game, self._rows, self._steps, self._with_panel = game, rows, steps, with_panel
        self.data = RecordedMetrics(
            rows=rows, done=0, series={}, agent_sums={}, panel={}, results={}, headline=[], predictors=[]
        )
        self._blocks: dict[str, Tensor] = {}
        self._padded_blocks: dict[str, Tensor] = {}
        self._slots: dict[int, dict[str, Tensor]] = {}
        self._packed_slots: Sequence[PackedMetrics] = ()
        self._buffered_steps = 0
        self._block_start = 0
        self._open_block: dict[str, Float[Tensor, "steps rows agents"]] = {}

    @property
    def completed_steps(self) -> int:
        """The number of steps that have been flushed to `data`."""
        return self.data["done"]

    def append_step(self, metrics: Any, block_steps: int) -> bool:
        """Buffer one step's `metrics`: the unvalidated dict that `play` returned, or later its packed form.

        Returns whether the step completes a block of `block_steps` steps, or the run.
        """
        if not self._blocks:
            self.allocate_buffers(metrics, block_steps)
        if isinstance(metrics, Tensor):
            self._packed_slots[self._buffered_steps].copy_(metrics)
        else:
            if (slots := self._slots.get(self._buffered_steps)) is None:
                slots = {name: block[self._buffered_steps] for name, block in self._padded_blocks.items()}
                self._slots[self._buffered_steps] = slots
            check_metric_shapes(slots, metrics)
            for name, value in metrics.items():
                slots[name].copy_(value)
        self._buffered_steps += 1
        return self._buffered_steps >= block_steps or self._block_start + self._buffered_steps == self._steps

    def flush_steps(self, *, close_block: bool) -> None:
        """Copy the buffered steps to `data`.

        Per-agent sums are taken only with `close_block`, so that their rounding does not depend on when a flush occurs.
        """
        data, start, stop = self.data, self._block_start, self._block_start + self._buffered_steps
        groups = self._game.get_group_ranges()
        transient_steps = max(0, get_first_measured_step(self._game, self._steps) - start)
        for name, block in self._blocks.items():
            block = block[: self._buffered_steps]
            if block.ndim == 2:
                self._store_series(name, block)
                continue
            self._store_series(name, block.mean(2))
            for group, agents in groups.items():
                self._store_series(f"{name}_{group}", block[..., agents.start : agents.stop].mean(2))
            if close_block:
                sums = _sum_steps(block[transient_steps:]).cpu()
                data["agent_sums"][name] = sums + data["agent_sums"].get(name, 0)
            if self._with_panel:
                if name not in data["panel"]:
                    data["panel"][name] = torch.zeros(self._rows, self._steps, block.shape[2], dtype=block.dtype)
                data["panel"][name][:, start:stop] = block.transpose(0, 1)
        if self._has_network and self._buffered_steps:
            self._store_snapshots()
        data["done"] = stop
        if close_block:
            self._block_start, self._buffered_steps = stop, 0

    def state_dict(self) -> dict[str, Any]:
        """Return the flushed data and the buffered steps of the open block."""
        step_count = self._buffered_steps
        open_block = {name: block[:step_count].clone() for name, block in self._blocks.items() if step_count}
        return {"record": self.data, "open_block": open_block or self._open_block}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        self.data, self._open_block = state["record"], state["open_block"]
        self._buffered_steps = max(map(len, self._open_block.values()), default=0)
        self._block_start = self.completed_steps - self._buffered_steps

    def compute_results(self, predictors: list[dict[str, Any]]) -> None:
        """Store the game's results, the mean of each metric and the exported `predictors`, and free the buffers."""
        # A single row is doubled, because torch would reduce it by another algorithm, with other rounding.
        rows, first_step = max(2, self._rows), get_first_measured_step(self._game, self._steps)
        measured = {
            name: values[:, first_step:].expand(rows, -1).double() for name, values in self.data["series"].items()
        }
        results = self._game.results(measured)
        for name, value in results.items():
            if not isinstance(value, Tensor) or value.shape != (rows,):
                raise ContractError(f"result {name!r} must have shape (rows={rows},), not {_describe_shape(value)}")
        means = {f"{name}_mean": series.mean(1) for name, series in measured.items() if f"{name}_mean" not in results}
        self.data["results"] = {name: value[: self._rows].double() for name, value in (results | means).items()}
        self.data["headline"], self.data["predictors"] = list(results), predictors
        self._blocks, self._padded_blocks, self._slots, self._packed_slots = {}, {}, {}, ()

    def _store_snapshots(self) -> None:
        def copy_step(index: int) -> dict[str, Tensor]:
            blocks = self._blocks.items()
            return {name: block[index, 0].to("cpu", copy=True) for name, block in blocks if block.ndim == 3}

        # A run that an earlier version started has no snapshot of step 0.
        first = self.data.get("snapshots", {}).get(0) if self._block_start else copy_step(0)
        if latest := copy_step(self._buffered_steps - 1):
            last_step = self._block_start + self._buffered_steps - 1
            self.data["snapshots"] = ({0: first} if first else {}) | {last_step: latest}

    def _store_series(self, name: str, block: Float[Tensor, "block rows"]) -> None:
        series = self.data["series"]
        if name not in series:
            series[name] = torch.zeros(self._rows, self._steps, dtype=torch.float32)
        series[name][:, self._block_start : self._block_start + len(block)] = block.T

    def allocate_buffers(self, metrics: Any, block_steps: int) -> None:
        """Validate the `metrics` of a step, and allocate the buffers for blocks of `block_steps` such steps."""
        if not isinstance(metrics, Mapping) or not metrics:
            raise ContractError(f"play must return a dict with at least one metric, not {metrics!r}")
        rows, agents, groups = self._padded_rows, self._game.agents, self._game.get_group_ranges()
        for name, value in metrics.items():
            if not isinstance(value, Tensor) or value.shape not in ((rows,), (rows, agents)):
                expected = f"(rows={rows},) or (rows={rows}, agents={agents}), not {_describe_shape(value)}"
                advice = "For a vector metric, return a tuple of such tensors, as values.unbind(-1) gives"
                raise ContractError(f"metric {name!r} must have shape {expected}. {advice}")
        group_names = {f"{name}_{group}" for name in metrics for group in groups if metrics[name].ndim == 2}
        if conflicts := metrics.keys() & (_RESERVED_COLUMNS | group_names):
            raise ContractError(f"the metric name {min(conflicts)!r} is reserved for a table column; choose another")
        if self.completed_steps:
            check_same_metrics(self.data["series"].keys(), metrics.keys() | group_names)
        sizes = {name: metrics[name].numel() for name in sorted(metrics)}
        shape = max(block_steps, self._buffered_steps + 1), sum(sizes.values())
        packed = next(iter(metrics.values())).new_empty(shape, dtype=torch.float32)
        columns = dict(zip(sizes, packed.split(list(sizes.values()), 1), strict=True))
        self._padded_blocks = {name: columns[name].unflatten(1, value.shape) for name, value in metrics.items()}
        self._blocks = {name: block[:, : self._rows] for name, block in self._padded_blocks.items()}
        for name, block in self._open_block.items():
            self._blocks[name][: len(block)] = block
        self._open_block = {}
        self._packed_slots = packed.unbind()


def _sum_steps(block: Float[Tensor, "steps rows agents"]) -> Float[Tensor, "rows agents"]:
    """Return the float64 sum of `block` over its steps, without converting a large block at once on the CPU."""
    if block.shape[1:].numel() < _MIN_STEPWISE_ELEMENTS or not block.is_cpu:
        return block.sum(0, dtype=torch.float64)
    return functools.reduce(Tensor.add_, block, block.new_zeros(block.shape[1:], dtype=torch.float64))


def _describe_shape(value: object) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"

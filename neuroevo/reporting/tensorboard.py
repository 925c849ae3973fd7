"""Writes a job's TensorBoard event file."""

import math
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from neuroevo.config.keys import flatten_dict
from neuroevo.core.rng import derive_key
from neuroevo.storage.files import report_write_errors


class TensorBoardWriter:
    """A new event file in `directory`, with `config` as hyperparameters. The values of `text_keys` become strings.

    It replaces the job's earlier files, so a resumed job rewrites its curves without duplicate or missing points.
    Writes are synchronous, because SummaryWriter's background thread would suppress a disk-full error.
    """

    def __init__(self, directory: Path, config: Mapping[str, Any], text_keys: Collection[str] = ()) -> None:
        stale_paths = list(directory.glob("events.out.tfevents.*.neuroevo"))
        self._path = directory / f"events.out.tfevents.{time.time_ns()}.neuroevo"
        # The HParams filter drops the runs whose value has another type than its column.
        hyperparameters = {
            key: value if isinstance(value, bool | int | float) and key not in text_keys else str(value)
            for key, value in flatten_dict(config).items()
            if value is not None or key in text_keys
        }
        # The HParams tab averages the runs of one trial, and jobs of different sweeps can share a name.
        summary = hparams_pb(hyperparameters, trial_id=f"{directory.name} {derive_key(hyperparameters) % 2**32:08x}")
        restart = Event(step=0, session_log=SessionLog(status=SessionLog.START))  # a live server drops the stale points
        self._write_events([Event(file_version="brain.Event:2"), restart, Event(summary=summary)])
        for path in stale_paths:
            path.unlink()

    def write_scalars(self, first_step: int, curves: Mapping[str, Iterable[float]]) -> None:
        """Write `curves`, which maps tags to equally many values, from `first_step` on. NaN values are omitted."""

        def generate_events() -> Iterator[Any]:
            for step, values in enumerate(zip(*curves.values(), strict=True), first_step):
                event = Event(step=step)
                for tag, value in zip(curves, values, strict=True):
                    if not math.isnan(value):
                        event.summary.value.add(tag=tag, simple_value=value)
                yield event

        self._write_events(generate_events())

    def write_bands(self, title: str, bands: Mapping[str, Sequence[str]]) -> None:
        """Add the category `title` to the Custom Scalars tab. `bands` maps each name to (value, lower, upper) tags."""
        layout = layout_pb2.Layout()
        category = layout.category.add(title=title)
        for name, (value, lower, upper) in bands.items():
            category.chart.add(title=name).margin.series.add(value=value, lower=lower, upper=upper)
        summary = Summary()
        entry = summary.value.add(tag="custom_scalars__config__")
        entry.metadata.plugin_data.plugin_name = "custom_scalars"
        entry.tensor.dtype = "DT_STRING"
        entry.tensor.string_val.append(layout.SerializeToString())
        self._write_events([Event(summary=summary)])

    def write_image(self, tag: str, png: bytes) -> None:
        """Write the content `png` of a PNG file to the Images tab, under `tag`."""
        summary = Summary()
        image = summary.value.add(tag=tag).image
        image.encoded_image_string = png
        image.width, image.height = struct.unpack(">II", png[16:24])  # from the PNG's header
        self._write_events([Event(summary=summary)])

    def _write_events(self, events: Iterable[Any]) -> None:
        with report_write_errors(self._path), self._path.open("ab") as file:
            records = RecordWriter(file)
            for event in events:
                event.wall_time = time.time()
                records.write(event.SerializeToString())

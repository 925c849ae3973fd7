"""Terminal output: messages, tables, progress, and shell commands that the user can copy."""

import logging
import re
import shlex
import shutil
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.override_parser.types import Quote, QuotedString
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from neuroevo.calibration.results import CalibrationResult
from neuroevo.reporting.criteria import format_criterion_tables
from neuroevo.reporting.tables import INTERACTION_CAVEAT, format_check, format_interactions, format_parameters

_OVERRIDE_KEYWORDS = ("true", "false", "null", "nan", "inf")

logger = logging.getLogger("neuroevo")
logger.setLevel(logging.INFO)
logger.propagate = False
logger.addHandler(logging.NullHandler())


def print_message(*lines: str) -> None:
    """Print `lines`, and append them to the log of the current run."""
    for line in lines:
        print(line, flush=True)
        logger.info(line)


def print_table(table: pd.DataFrame) -> None:
    """Print `table` in aligned columns, without wrapping its cells or reading them as markup."""
    grid = Table(*(Column(Text(str(name))) for name in table.columns), box=None, pad_edge=False)
    for row in table.to_numpy():
        grid.add_row(*(Text(str(cell)) for cell in row))
    # Without a height, rich ignores the width if TERM=dumb.
    lines = Console(width=10**6, height=10**6).render_lines(grid, pad=False)
    print_message("".join("\n" + "".join(segment.text for segment in line).rstrip() for line in lines))


def print_interactions(interactions: pd.DataFrame) -> None:
    """Print the five strongest pairs of `interactions` (first, second, strength), if there are any."""
    if len(interactions):
        print_table(format_interactions(interactions, 5))
        print_message(INTERACTION_CAVEAT)


def print_calibration(result: CalibrationResult, fixed_overrides: Sequence[str]) -> None:
    """Print the tables and notes of `result`, and its recommended overrides after `fixed_overrides`."""
    findings = result.findings
    print_table(format_parameters(result))
    print_interactions(result.interactions)
    if findings["check"]:
        print_table(format_check(result))
    for entry in format_criterion_tables(result):
        print_message(f"\n{entry.title}:")
        print_table(entry.table)
    print_message(f"\nThe best trade of performance against complexity was at iteration {findings['best_tradeoff']}.")
    print_message(*findings["notes"])
    recommended = [f"{key}={format_override_value(value)}" for key, value in findings["recommended"].items()]
    print_message(f"\nRecommended overrides:\n  {shlex.join([*fixed_overrides, *recommended])}")


def print_output_paths(directory: Path) -> None:
    """Print the paths of the output `directory` and its report, and the command that opens it in TensorBoard."""
    path = directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
    command = shlex.join([_find_program("tensorboard"), "--logdir", str(path), "--samples_per_plugin=scalars=100000"])
    print_message(f"\nDirectory:    {path}\nReport:       {path / 'report.html'}\nTensorBoard:  {command}")


def format_override_value(value: Any) -> str:
    """Return `value` in the syntax of a Hydra override."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{format_override_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(format_override_value, value)) + "]"
    if isinstance(value, str):
        is_unquoted = re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and value.lower() not in _OVERRIDE_KEYWORDS
        return value if is_unquoted else QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value).lower()


@contextmanager
def print_resume_hint(directory: Path, key: str, program: Sequence[str] = ()) -> Iterator[None]:
    """Return a context that, on an interruption, prints the command that resumes the run in `directory`.

    `key` is Hydra's key for the directory, and `program` replaces `neuroevo` in the command.
    """
    try:
        yield
    except KeyboardInterrupt:
        arguments = [argument for argument in sys.argv[1:] if not argument.lstrip("+").startswith(f"{key}=")]
        # argparse requires the overrides to be contiguous.
        override_ends = [index for index, argument in enumerate(arguments, 1) if "=" in argument and argument[0] != "-"]
        arguments.insert(max(override_ends, default=len(arguments)), f"{key}={format_override_value(str(directory))}")
        command = shlex.join([*(program or [_find_program("neuroevo")]), *arguments])
        print(f"\nInterrupted. Resume with:\n  {command}", file=sys.stderr)
        raise


def track_progress(shares: Iterator[float], label: str, *, with_bar: bool) -> Generator[float]:
    """Yield the completed `shares` of a job after printing its `label`, and show the remaining time.

    A terminal gets a bar if `with_bar` is set. Otherwise a line follows after two seconds, and then ever more rarely.
    """
    share, next_line_seconds = next(shares), 2.0
    print_message(label + (f" Resuming at {share:.0%}." if share else ""))
    is_hidden = not (with_bar and sys.stdout.isatty())
    with Progress(transient=True, disable=is_hidden, refresh_per_second=4, speed_estimate_period=3600) as display:
        task_id = display.add_task("", total=1, completed=share)  # type: ignore[arg-type]
        task = display.tasks[0]
        yield share
        for share in shares:
            display.update(task_id, completed=share)
            if (elapsed := task.elapsed or 0) >= next_line_seconds and task.time_remaining:
                next_line_seconds = elapsed + min(max(10, elapsed / 2), 300)
                line = f"{share:4.0%} done, about {timedelta(seconds=task.time_remaining)} left"
                (print_message if is_hidden else logger.info)(line)
            yield share


def _find_program(name: str) -> str:
    """Return `name` if PATH resolves it to this environment's program, and that program's path otherwise."""
    path = Path(sys.executable).with_name(name)
    return name if shutil.which(name) == str(path) or not path.exists() else str(path)

"""The progress bar of a Python call, for a terminal or a notebook. Elsewhere nothing is shown."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

_DELAY_SECONDS = 1.0  # a shorter call shows no bar
_REFRESH_SECONDS = 0.25

ShowProgress = Callable[[float, str], None]
"""Displays a completed fraction and a line of text."""

_is_tracking: ContextVar[bool] = ContextVar("is_tracking", default=False)


@contextmanager
def open_progress_bar(label: str, *, is_enabled: bool = True) -> Iterator[Callable[[float], None]]:
    """Return a context that yields a function, which takes the completed fraction and shows it under `label`.

    Inside another such context, as when an objective calls `simulate`, nothing is shown.
    """
    open_bar = _open_notebook_bar if _find_kernel() else _open_terminal_bar if _has_terminal() else None
    if _is_tracking.get() or not is_enabled:
        open_bar = None
    start: tuple[float, float] | None = None
    next_time = time.monotonic() + _DELAY_SECONDS
    draw_bar: ShowProgress | None = None

    def update_bar(fraction: float) -> None:
        nonlocal start, next_time, draw_bar
        now = time.monotonic()
        start_time, first_fraction = start = start or (now, fraction)
        if open_bar and now >= next_time:
            next_time, draw_bar = now + _REFRESH_SECONDS, draw_bar or open_bar(stack)
            text = f"{label}: {fraction:.0%}"
            if fraction > first_fraction:
                seconds = (now - start_time) * (1 - fraction) / (fraction - first_fraction)
                text += f", about {timedelta(seconds=round(seconds))} left"
            draw_bar(fraction, text)

    with ExitStack() as stack:
        stack.callback(_is_tracking.reset, _is_tracking.set(True))
        yield update_bar


def _find_kernel() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def _has_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _open_notebook_bar(stack: ExitStack) -> ShowProgress:
    """A plain HTML element, because the bars of rich and tqdm need ipywidgets in a notebook."""
    handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
    stack.callback(handle.update, {"text/plain": ""}, raw=True)

    def draw_bar(fraction: float, text: str) -> None:
        element = f'<progress value="{fraction:.4f}"></progress> {html.escape(text)}'
        handle.update({"text/plain": text, "text/html": element}, raw=True)

    return draw_bar


def _open_terminal_bar(stack: ExitStack) -> ShowProgress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    # No refresh thread, since a calibration forks its workers. Redirected output stays where the user sent it.
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    )
    task_id = stack.enter_context(bar).add_task("", total=1)
    return lambda fraction, text: bar.update(task_id, completed=fraction, description=text, refresh=True)

"""Installs every signal handler and mask, and defers stop signals until a checkpoint. It must not import torch."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from neuroevo.config.errors import Interrupted

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
Handler = Callable[[int, FrameType | None], None]
CHECKPOINT_SIGNALS = (*STOP_SIGNALS, *([signal.SIGUSR2] if hasattr(signal, "SIGUSR2") else []))


def install_handler(handler: Handler | signal.Handlers, numbers: Iterable[int] = STOP_SIGNALS) -> dict[int, Any]:
    """Make `handler` receive the signals `numbers`, and return the previous handler of each."""
    return {number: signal.signal(number, handler) for number in numbers}


@contextmanager
def handle_signals(handler: Handler, numbers: Iterable[int] = STOP_SIGNALS) -> Iterator[dict[int, Any]]:
    """Return a context in which `handler` receives the signals `numbers`. It yields the previous handlers."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = install_handler(handler, numbers) if is_main_thread else {}
    try:
        yield previous_handlers
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@dataclass
class _Deferral:
    save_state: Callable[[], None]
    handlers: dict[int, Any] = field(default_factory=dict)
    pending: list[int] = field(default_factory=list)
    is_allowed: bool = False

    def receive_signal(self, number: int, frame: FrameType | None) -> None:
        self.pending.append(number)
        if self.is_allowed:
            self.allow_delivery()

    def allow_delivery(self) -> None:
        self.is_allowed = False  # a second signal must not start a second save
        if self.pending:
            self.save_state()
        while self.pending:
            number = self.pending.pop()
            (self.handlers[number] if callable(self.handlers[number]) else raise_interrupted)(number, None)
        self.is_allowed = True


_deferral: ContextVar[_Deferral | None] = ContextVar("deferral", default=None)


@contextmanager
def defer_signals(save_state: Callable[[], None]) -> Iterator[None]:
    """Return a context that holds back stop signals and Slurm's pre-emption warning until `allow_signals` or its end.

    `save_state` is called before a signal reaches its previous handler.
    """
    deferral = _Deferral(save_state)
    with handle_signals(deferral.receive_signal, CHECKPOINT_SIGNALS) as deferral.handlers:
        token = _deferral.set(deferral)
        try:
            yield
            deferral.allow_delivery()
        finally:
            _deferral.reset(token)


@contextmanager
def allow_signals() -> Iterator[None]:
    """Return a context in which deferred signals are delivered at once. The job's state must not change in it."""
    deferral = _deferral.get() or _Deferral(lambda: None)
    deferral.allow_delivery()
    try:
        yield
    finally:
        deferral.is_allowed = False


def raise_interrupted(number: int, frame: FrameType | None) -> None:
    """Handle the signal `number`, received in `frame`, by raising Interrupted."""
    raise Interrupted(number)


def install_interruption_retry() -> None:
    """Send a signal again if its exception is raised where Python discards it, as in a finalizer or a fork hook."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(details: Any) -> None:
        if not isinstance(details.exc_value, KeyboardInterrupt):
            previous_hook(details)
            return
        retry = threading.Timer(0.05, os.kill, (os.getpid(), get_exit_code(details.exc_value) - 128))
        retry.daemon = True
        retry.start()

    sys.unraisablehook = handle_unraisable


def get_exit_code(interruption: KeyboardInterrupt) -> int:
    """Return the shell's exit code for the signal that caused `interruption`."""
    return 128 + int(interruption.args[0] if isinstance(interruption, Interrupted) else signal.SIGINT)


@contextmanager
def block_sigint() -> Iterator[None]:
    """Return a context that blocks SIGINT. Child processes inherit the mask, so Ctrl-C does not reach them."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def unblock_sigint() -> None:
    """Make SIGINT raise KeyboardInterrupt in a process that was started under `block_sigint`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def convert_handler_exit(number: int, exit_class: type[SystemExit]) -> None:
    """Wrap the current handler of the signal `number`, so that its sys.exit raises `exit_class` instead."""
    handler: Any = signal.getsignal(number)

    def handle_signal(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except SystemExit as system_exit:
            raise exit_class(system_exit.code) from None

    signal.signal(number, handle_signal)

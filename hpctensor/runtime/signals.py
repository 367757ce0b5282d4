"""Requests to stop, as schedulers and people send them. Imports nothing heavy."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
ECHO_SECONDS = 1.0  # a launcher may deliver one signal twice


class StopRequest:
    """A handler only takes note. The driver asks between steps, on all processes at once."""

    number = 0
    since = 0.0

    @classmethod
    def note(cls, number: int, _frame: Any) -> None:
        if not cls.number:
            cls.number, cls.since = number, time.monotonic()
        elif number == cls.number == signal.SIGINT and time.monotonic() > cls.since + ECHO_SECONDS:
            raise KeyboardInterrupt


def _may_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def note_stop_signals() -> dict[Any, Any]:
    """Install the handlers, where Python allows it, and return the earlier ones."""
    if not _may_handle_signals():
        return {}
    return {number: signal.signal(number, StopRequest.note) for number in STOP_SIGNALS}


@contextlib.contextmanager
def stop_signals_noted() -> Iterator[None]:
    earlier = note_stop_signals()
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        StopRequest.number = 0


@contextlib.contextmanager
def before_termination(clean_up: Callable[[], None]) -> Iterator[None]:
    """If TERM ends the process within this block, run `clean_up` first."""

    def end(number: int, _frame: Any) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_ours = _may_handle_signals() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

"""Progress on stderr: a bar on a terminal, and plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from hpctensor.runtime.terminal import stderr_is_terminal

LOG_SECONDS = 5.0


def _describe(progress: Any) -> str:
    start = f"start {progress.start}/{progress.starts}, " if progress.starts > 1 else ""
    measures = ", ".join(f"{name} {value:.6g}" for name, value in progress.measures.items())
    return f"{start}iteration {progress.iteration}/{progress.max_iters}: {measures}"


@contextlib.contextmanager
def reporter(quiet: bool) -> Iterator[Callable[[Any], None] | None]:
    """A callback for a fit's `progress`."""
    with contextlib.ExitStack() as stack:
        yield None if quiet else _Bar(stack) if stderr_is_terminal() else _Lines()


class _Lines:
    due = 0.0

    def __call__(self, progress: Any) -> None:
        if time.monotonic() >= self.due or progress.iteration == progress.max_iters:
            self.due = time.monotonic() + LOG_SECONDS
            print(_describe(progress), file=sys.stderr, flush=True)


class _Bar:
    """Drawn from the first iteration on, and so only by the process that is told of it."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.bar: Any = None

    def __call__(self, progress: Any) -> None:
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            console = Console(stderr=True, force_terminal=True)
            columns = BarColumn(20), TimeElapsedColumn(), "{task.description}"
            self.bar = Progress(*columns, console=console, redirect_stdout=False)
            self.task = self.bar.add_task("", total=progress.starts * progress.max_iters)
            self.stack.enter_context(self.bar)
        done = (progress.start - 1) * progress.max_iters + progress.iteration
        self.bar.update(self.task, completed=done, description=_describe(progress))

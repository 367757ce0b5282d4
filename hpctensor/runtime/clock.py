"""Named phase timers."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

from hpctensor.kernels.cache import KernelCache


class Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Loading or compiling a kernel counts as set-up, in whichever phase first calls it."""
        started, loading = time.perf_counter(), KernelCache.seconds
        yield
        loading = KernelCache.seconds - loading
        self.seconds["setup"] += loading
        self.seconds[name] += time.perf_counter() - started - loading

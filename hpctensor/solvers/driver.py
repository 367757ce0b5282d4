"""The one loop that runs every solver: stopping, history, timing, progress and restarts."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hpctensor.arrays import Array
from hpctensor.errors import HpctensorError
from hpctensor.runtime.clock import Clock
from hpctensor.runtime.world import World


@dataclass(frozen=True)
class Step:
    """The same on every process. The fit has converged once `distance` is under the tolerance."""

    distance: float
    measures: dict[str, float]


class Solver(Protocol):
    def step(self) -> Step:
        """One iteration. Collective."""

    def result(self) -> tuple[Any, dict[str, Any]]:
        """The model and its quality, with the `objective` by which starts are compared."""


@dataclass(frozen=True)
class Progress:
    """What a `progress` callback receives after each iteration. Counts start at 1."""

    start: int
    starts: int
    iteration: int
    max_iters: int
    measures: dict[str, float]


@dataclass
class Outcome:
    model: Any
    quality: dict[str, Any]
    history: dict[str, Array]
    converged: bool
    start: int


@dataclass
class Driver:
    world: World
    clock: Clock
    max_iters: int
    tol: float
    starts: int = 1
    progress: Callable[[Progress], None] | None = None
    iterations: int = 0  # over all starts
    bytes_sent: int = 0  # by this process, within those iterations

    def run(self, begin: Callable[[int], Solver]) -> Outcome:
        """The best of the solvers that `begin(start)` makes. Collective."""
        best = self._run_start(begin, 0)
        for start in range(1, self.starts):
            outcome = self._run_start(begin, start)
            # Starts that reach one optimum differ by rounding, which must not pick the winner.
            lead = best.quality["objective"] - outcome.quality["objective"]
            if lead > 1e-12 * abs(outcome.quality["objective"]):
                best = outcome
        return best

    def _run_start(self, begin: Callable[[int], Solver], start: int) -> Outcome:
        with self.clock.phase("setup"):
            solver = begin(start)
        history, converged = defaultdict(list), False
        for iteration in range(1, self.max_iters + 1):
            before = self.clock.seconds["solve"]
            step = self._timed_step(solver)
            if not all(map(math.isfinite, step.measures.values())):
                raise HpctensorError(
                    f"the fit overflowed in iteration {iteration}. Use --dtype float64, or a "
                    "lower rank"
                )
            for name, value in step.measures.items():
                history[name].append(value)
            history["seconds"].append(self.clock.seconds["solve"] - before)
            if self.progress and self.world.is_root:
                self.progress(
                    Progress(start + 1, self.starts, iteration, self.max_iters, step.measures)
                )
            converged = step.distance < self.tol
            if converged:
                break
        with self.clock.phase("score"):
            model, quality = solver.result()
        return Outcome(
            model, quality, {k: np.array(v) for k, v in history.items()}, converged, start
        )

    def _timed_step(self, solver: Solver) -> Step:
        sent, waited = self.world.bytes_sent, self.world.seconds
        with self.clock.phase("solve"):
            step = solver.step()
        self.iterations += 1
        self.bytes_sent += self.world.bytes_sent - sent
        self.clock.seconds["communicate"] += self.world.seconds - waited
        return step

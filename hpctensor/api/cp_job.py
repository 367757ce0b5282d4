"""The options that shape a CP fit, which `cp` and `plan` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpctensor.api import checks
from hpctensor.arrays import Shape, describe_shape
from hpctensor.errors import InputError
from hpctensor.planning.memory import fit_bytes
from hpctensor.runtime.memory import require_memory
from hpctensor.runtime.world import World
from hpctensor.solvers.cp.methods import METHODS, choose_method
from hpctensor.solvers.cp.state import CPSolver
from hpctensor.tensors.sparse import Arrangement

INNER_ITERS = 10
MAX_INNER_ITERS = 10_000


@dataclass(frozen=True)
class CPJob:
    rank: int
    method: str
    inner_iters: int
    dtype: np.dtype[Any]

    @staticmethod
    def checked(
        rank: int, loss: str | None, method: str | None, inner_iters: int | None, dtype: Any
    ) -> "CPJob":
        method = choose_method(loss, method)
        if inner_iters is not None and not METHODS[method].has_inner_iters:
            raise InputError(f"--method {method} takes no inner steps. Leave out --inner-iters")
        inner_iters = INNER_ITERS if inner_iters is None else inner_iters
        return CPJob(
            checks.whole("--rank", rank, most=checks.MAX_RANK),
            method,
            checks.whole("--inner-iters", inner_iters, most=MAX_INNER_ITERS),
            checks.float_type(dtype),
        )

    @property
    def solver(self) -> type[CPSolver]:
        return METHODS[self.method]

    def settings(self) -> dict[str, Any]:
        inner = self.inner_iters if self.solver.has_inner_iters else "none"
        named = self.rank, self.method, inner, self.dtype.name
        return dict(zip(("--rank", "--method", "--inner-iters", "--dtype"), named, strict=True))

    def arrange(self, shape: Shape, entries: int) -> Arrangement:
        return self.solver.arrange(shape, entries, self.rank, self.dtype)

    def admit(self, world: World, gather: bool, shape: Shape, entries: int) -> None:
        """Refuse a fit that cannot fit in memory. Collective."""
        arrangement = self.arrange(shape, entries)
        gathered = 8 * self.rank * sum(shape) if gather and world.size > 1 else 0
        require_memory(
            world,
            f"rank {self.rank} on {entries} nonzeros in {describe_shape(shape)}",
            lambda processes: (
                gathered + fit_bytes(shape, entries, self.solver, arrangement, processes)
            ),
        )

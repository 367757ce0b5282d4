"""A tensor as a distributed list of cells: what is loaded, checked, scored and saved."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpctensor.arrays import Array, chunks
from hpctensor.errors import InputError
from hpctensor.io.contents import Entries
from hpctensor.io.formats import write_entries
from hpctensor.io.output import Output
from hpctensor.kernels.random import fingerprint
from hpctensor.runtime.world import World
from hpctensor.tensors.base import Tensor
from hpctensor.tensors.sorting import choose_splitters, is_sorted, route_sorted, sort_locally


class CoordinateTensor(Tensor):
    """Distinct cells in lexicographic order, each process holding one stretch of the list.

    Takes over `entries`, sorts them, and sums any cell listed twice. Collective.
    """

    kind = "sparse"

    def __init__(self, world: World, entries: Entries) -> None:
        super().__init__(world, entries.modes, entries.origin)
        listed = world.sum(len(entries.values))
        if not is_sorted(world, entries.indices):
            # Assigned at each step, so that the step before can be freed.
            entries.indices, entries.values = sort_locally(
                entries.indices, entries.values, self.shape
            )
            splitters = choose_splitters(world, entries.indices)
            entries.indices, entries.values = route_sorted(
                world, entries.indices, entries.values, splitters
            )
            entries.indices, entries.values = sort_locally(
                entries.indices, entries.values, self.shape
            )
        self.entries, self.indices, self.values = entries, entries.indices, entries.values
        self.count: int = world.sum(len(self.values))
        self.duplicates: int = listed - self.count

    def coordinates(self) -> "CoordinateTensor":
        return self

    def write(self, output: Output, summary: Mapping[str, Any] | None = None) -> None:
        write_entries(output, self.entries, summary)

    def fingerprint(self) -> str:
        """The same for the same cells, whatever file they came from."""
        return f"{self.world.sum(fingerprint(self.indices, self.values[:, None]))[0]:016x}"

    def extremes(self) -> tuple[float, float]:
        """The least and the largest value, counting 0 among them. NaN is not to be trusted."""
        least, most = float(self.values.min(initial=0)), float(self.values.max(initial=0))
        return self.world.min(least), self.world.max(most)

    def sum_of(self, function: Callable[[Array], Array]) -> float:
        pieces = chunks(0, len(self.values), 1 << 16)
        return self.world.sum(float(sum(function(self.values[piece]).sum() for piece in pieces)))

    def unit(self) -> float:
        """A power of two near the largest value. Dividing by it is exact, and keeps squares and
        float32 arithmetic in range."""
        least, most = self.extremes()
        return float(np.ldexp(1.0, np.frexp(max(-least, most))[1] - 1))

    def refuse(self, is_bad: Callable[[Array], Array], remedy: str) -> None:
        """Raise, naming the first such cell, if any value is bad. Collective."""
        bad = (
            (self.indices[entry].tolist(), self.values[entry])
            for piece in chunks(0, len(self.values))
            for entry in piece.start + np.flatnonzero(is_bad(self.values[piece]))
        )
        if found := self.world.first(next(bad, None)):
            cell, value = self.entries.describe_cell(found[0]), found[1]
            spelled = "NaN" if np.isnan(value) else f"{value:g}"
            raise InputError(f"{self.origin}: {cell} is {spelled}. {remedy}")

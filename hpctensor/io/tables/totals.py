"""Running totals of cells, spread over the processes."""

from collections.abc import Callable

import numpy as np

from hpctensor.arrays import CHUNK, Array, Shape, index_type
from hpctensor.runtime.world import World

# Takes indices, values and a shape, and adds the values of equal cells in the order given.
SumCells = Callable[[Array, Array, Shape], tuple[Array, Array]]

HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Totals:
    """Each cell has one owner, which adds its blocks' sums in the order of the blocks. So rounding
    is the same on any count of processes, and memory follows the cells, not the rows."""

    def __init__(self, world: World, sum_cells: SumCells) -> None:
        self.world, self.sum_cells = world, sum_cells
        self.parts: list[tuple[Array, Array]] = []
        self.held = 0  # entries in all the parts

    def add(self, indices: Array, values: Array, shape: Shape) -> None:
        """Add a block from each process. The shape may grow from call to call. Collective."""
        indices, values = self.sum_cells(indices, values, shape)
        owners = self._owners(indices)
        order = np.argsort(owners, kind="stable")
        counts = np.bincount(owners, minlength=self.world.size)
        indices, values = self.world.route(counts, indices[order], values[order])
        self.parts.append((indices, values))
        self.held += len(values)
        if self.held > 2 * len(self.parts[0][1]) + CHUNK:
            self.parts = [self.take(shape)]
            self.held = len(self.parts[0][1])

    def take(self, shape: Shape) -> tuple[Array, Array]:
        """Hand over this process's cells, each listed once."""
        indices = np.concatenate([part[0] for part in self.parts], dtype=index_type(max(shape)))
        values = np.concatenate([part[1] for part in self.parts])
        self.parts, self.held = [], 0
        return self.sum_cells(indices, values, shape)

    def _owners(self, indices: Array) -> Array:
        hashes = np.zeros(len(indices), np.uint64)
        for column in indices.T:
            hashes = (hashes + column.astype(np.uint64)) * HASH_FACTOR
        return (hashes >> np.uint64(32)).astype(np.int64) % self.world.size

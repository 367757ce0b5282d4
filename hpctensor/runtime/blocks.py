"""A matrix whose rows are spread over the processes in consecutive blocks."""

from dataclasses import dataclass

import numpy as np

from hpctensor.arrays import Array
from hpctensor.kernels.random import fingerprint
from hpctensor.runtime.exchange import Exchange
from hpctensor.runtime.world import World


@dataclass(frozen=True)
class RowBlocks:
    """Process p has rows bounds[p] up to bounds[p + 1] in its `block`. Methods are collective."""

    world: World
    bounds: Array
    block: Array

    @property
    def first(self) -> int:
        return int(self.bounds[self.world.process])

    def rows(self, ids: Array) -> Array:
        """Any rows, from whichever processes have them."""
        order = None if np.all(ids[1:] >= ids[:-1]) else np.argsort(ids)
        plan = Exchange(self.world, self.bounds, ids if order is None else ids[order])
        fetched = np.empty((len(ids), self.block.shape[1]), self.block.dtype)
        lent = self.block[plan.lent - self.first]
        self.world.swap(lent, plan.lent_counts, fetched, plan.borrowed_counts)
        if order is not None:
            fetched[order] = fetched.copy()
        return fetched

    def fingerprint(self) -> int:
        """Of the whole matrix, however it is spread."""
        ids = np.arange(self.first, self.first + len(self.block))
        return int(self.world.sum(fingerprint(ids[:, None], self.block))[0])

"""Compacting the global indices that a process holds into local ones.

Tables as long as a mode are used only where they are no larger than the data.
"""

import numpy as np

from hpctensor.arrays import Array, chunks
from hpctensor.kernels.indices import count_column, renumber_column

SMALL_TABLE = 1 << 20


def distinct(indices: Array, column: int, size: int) -> tuple[Array, Array]:
    """The values below `size` that a column of a matrix holds, sorted, and how often each."""
    if size > max(SMALL_TABLE, 2 * len(indices)):
        ids, counts = np.unique(indices[:, column], return_counts=True)
        return ids.astype(np.int64), counts
    counts = np.zeros(size, np.int64)
    count_column(indices, column, counts)
    ids = np.flatnonzero(counts)
    return ids, counts[ids]


def add_counts(ids: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct ids, sorted, and the total count of each."""
    if np.all(ids[1:] > ids[:-1]):
        return ids, counts
    order = np.argsort(ids, kind="stable")
    firsts = np.flatnonzero(np.diff(ids[order], prepend=-1))
    return ids[order[firsts]], np.add.reduceat(counts[order], firsts)


class Numbering:
    """Gives `ids[n]` the number n. It is asked only about those ids."""

    def __init__(self, ids: Array, size: int) -> None:
        self.ids = ids
        self.order: Array | None = None
        if size > max(SMALL_TABLE, 32 * len(ids)):
            self.order = np.argsort(ids)
            self.table = ids[self.order]
        else:
            self.table = np.zeros(size, np.uint32)
            self.table[ids] = np.arange(len(ids))

    def of(self, ids: Array) -> Array:
        if self.order is None:
            return self.table[ids].astype(np.int64)
        return self.order[np.searchsorted(self.table, ids)]

    def renumber(self, indices: Array, column: int, out: Array, into: int) -> None:
        """out[:, into] = the numbers of indices[:, column]. The two may be one matrix."""
        if self.order is None:
            renumber_column(indices, column, self.table, out, into)
        else:
            for piece in chunks(0, len(indices)):
                out[piece, into] = self.of(indices[piece, column])

    def column(self, indices: Array, column: int) -> Array:
        """The numbers of indices[:, column]."""
        numbers = np.empty((len(indices), 1), np.uint32)
        self.renumber(indices, column, numbers, 0)
        return numbers[:, 0]

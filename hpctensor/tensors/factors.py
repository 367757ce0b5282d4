"""The factor matrices of a fit in progress, as each process holds them."""

from typing import Any

import numpy as np

from hpctensor.arrays import Array, even_bounds
from hpctensor.kernels import dense
from hpctensor.kernels.machine import aligned_zeros, padded_width
from hpctensor.runtime.blocks import RowBlocks
from hpctensor.runtime.threads import threads_worth_using
from hpctensor.tensors.layout import Layout


class Factor:
    """`matrix` has the layout's rows, padded with zero columns to whole cache lines.

    It changes only in place. Methods are collective, and leave borrowed rows up to date.
    """

    def __init__(self, layout: Layout, rank: int, dtype: Any, threads: int) -> None:
        self.layout, self.rank, self.width = layout, rank, padded_width(rank, dtype)
        self.matrix = aligned_zeros((len(layout.rows), self.width), dtype)
        self.version = 0  # rises with every change, so that products of factors can be reused
        self.threads = threads_worth_using(threads, layout.active * self.width // 4)
        self.tasks = range(self.threads)
        self.task_rows = even_bounds(layout.active, self.threads)
        self.all_task_rows = even_bounds(len(layout.rows), self.threads)
        itemsize, width = self.matrix.itemsize, self.width
        self._transform = dense.transform_rows(width, itemsize)
        scratch_rows = 2 * dense.block_rows(width, itemsize) + width + 1
        self._scratch = aligned_zeros((self.threads, scratch_rows, width), dtype)
        self._multiplier = aligned_zeros((width, width), dtype)
        self._sums = np.zeros((self.threads, width + 1, width))

    def like(self) -> Array:
        return aligned_zeros(self.matrix.shape, self.matrix.dtype)

    def assign(self, rows: Array) -> None:
        """Set every local row, borrowed ones too."""
        self.matrix[:, : self.rank] = rows
        self.version += 1

    def transform(self, multiplier: Array) -> tuple[Array, Array]:
        """Multiply on the right. Returns the new Gram matrix, and each column's inner product
        with its old self. Both are valid until the next call."""
        rank = self.rank
        self._multiplier[:rank, :rank] = multiplier
        arrays = self.task_rows, self.matrix, self._multiplier, rank, self._scratch, self._sums
        self._transform(self.threads, self.tasks, *arrays)
        self._changed()
        sums = self.layout.total(self._sums.sum(axis=0) if self.threads > 1 else self._sums[0])
        return sums[:rank, :rank], sums[-1, :rank]

    def column_sums(self, matrix: Array) -> Array:
        """Of a matrix with this factor's layout."""
        sums = np.zeros((self.threads, self.width))
        dense.sum_columns(self.threads, self.tasks, self.task_rows, matrix, sums)
        return self.layout.total(sums.sum(axis=0))[: self.rank]

    def assign_scaled(self, matrix: Array, scales: Array) -> None:
        """Set the factor to a matrix of its layout, with each column scaled."""
        dense.scale_columns(self.threads, self.tasks, self.task_rows, matrix, scales, self.matrix)
        self._changed()

    def scale(self, scales: Array) -> None:
        """Scale each column. Borrowed rows are scaled where they are, so nothing is sent."""
        matrix = self.matrix
        dense.scale_columns(self.threads, self.tasks, self.all_task_rows, matrix, scales, matrix)
        self.version += 1

    def _changed(self) -> None:
        self.layout.spread(self.matrix)
        self.version += 1

    def owned(self, matrix: Array, scales: Array, columns: Array, dtype: Any = float) -> RowBlocks:
        """Columns of a matrix with this layout, scaled, as blocks of rows in global order."""
        layout = self.layout
        first, stop = layout.bounds[layout.world.process : layout.world.process + 2]
        block = np.zeros((stop - first, len(columns)), dtype)
        places = np.flatnonzero(layout.owned(layout.rows))
        dense.place_rows(matrix, places, columns, scales, block, layout.rows[places] - first)
        return RowBlocks(layout.world, layout.bounds, block)

    def saved(self, matrix: Array) -> RowBlocks:
        """An exact copy of a matrix with this layout."""
        return self.owned(matrix, np.ones(self.rank), np.arange(self.rank), matrix.dtype)

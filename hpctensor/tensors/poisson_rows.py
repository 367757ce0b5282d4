"""Multiplicative Poisson steps on all the rows of one mode."""

import numpy as np

from hpctensor.arrays import Array, offsets
from hpctensor.kernels import poisson
from hpctensor.kernels.machine import LEVEL_1_BYTES, LEVEL_3_BYTES, aligned_zeros, lanes
from hpctensor.runtime.cut import Cost
from hpctensor.runtime.threads import threads_worth_using
from hpctensor.tensors.segments import cut_rows, task_count
from hpctensor.tensors.sparse import SparseTensor

SCRATCH_BYTES = LEVEL_3_BYTES  # for one row's products; longer rows gather them at every step
SEGMENT_ENTRIES = 1 << 14  # of a lockstep row, summed apart and then added in float64


def poisson_cost(row_bytes: int) -> Cost:
    return Cost(entry=4, row=12, long_entry=6, long_row=SCRATCH_BYTES // row_bytes)


class PoissonRows:
    """Private rows take all their steps at once, in cache. Long and shared rows advance in
    lockstep, with one reduction a step; a share of the private rows fills each wait."""

    def __init__(self, tensor: SparseTensor, mode: int, unit: float) -> None:
        """A stored value of 1 is `unit` counts."""
        self.world, self.mode, self.unit = tensor.world, mode, unit
        self.copy, self.factor = tensor.copies[mode], tensor.factors[mode]
        self.piece = piece = self.copy.piece
        self.targets = self.copy.targets[mode]
        self.threads = threads_worth_using(tensor.threads, len(piece.values) * 10)
        width, itemsize = self.factor.width, self.factor.matrix.itemsize
        self.cost = poisson_cost(width * itemsize)

        is_shared = np.isin(piece.rows, piece.shared)
        self.slots = np.searchsorted(piece.shared, piece.rows[is_shared])
        self.lockstep = int(np.count_nonzero(is_shared | (piece.counts > self.cost.long_row)))
        self.borrowed = self.targets[~self.factor.layout.owned(piece.rows)]
        starts = piece.starts[: self.lockstep + 1]
        tasks = max(task_count(self.threads), int(starts[-1]) // SEGMENT_ENTRIES)
        self.edges, self.owners, firsts = cut_rows(starts, tasks, Cost(entry=1, row=0))
        self.lockstep_tasks = firsts if self.threads > 1 else firsts[[0, -1]]
        self.partials = aligned_zeros((len(self.owners), width), tensor.dtype)

        longest = int(piece.counts[self.lockstep :].max(initial=0))
        scratch_rows = max(longest, 4, LEVEL_1_BYTES // (width * itemsize))
        self.scratch = aligned_zeros((self.threads, scratch_rows, width), tensor.dtype)
        self.costs = offsets(self.cost.of_rows(piece.counts[self.lockstep :]))
        ahead = self.copy.access.ahead
        self.private_rows = poisson.private_rows(width, itemsize, ahead)
        self.partial_sums = poisson.partial_sums(width, itemsize, ahead)
        self.advance_rows = poisson.advance_rows(width, itemsize)

    def run(self, out: Array, phis: Array, steps: int, updates: int) -> Array:
        """From B in the factor's matrix, evaluate Φ `steps` times and apply the first `updates`.

        Leaves the new B in `out` and the last Φ in `phis`. Returns each step's largest KKT
        violation. Collective.
        """
        source, piece = self.factor.matrix, self.piece
        violations = aligned_zeros((self.threads, steps, lanes(source.dtype)), source.dtype)
        unit = source.dtype.type(min(self.unit, float(np.finfo(source.dtype).max)))
        rounds = steps if self.lockstep or len(piece.shared) else 1
        each = task_count(self.threads)
        goals = np.linspace(0, self.costs[-1], rounds * each + 1)
        tasks = self.lockstep + np.searchsorted(self.costs, goals)
        arrays = tasks, piece.starts, self.targets, piece.indices, piece.values, source, out, phis
        held = self.targets[: self.lockstep]
        rows = source[held]
        for step in range(rounds):
            self.private_rows(
                self.threads,
                range(step * each, (step + 1) * each),
                *(*arrays, self.scratch, violations, updates, unit, *self.copy.tables),
            )
            if self.lockstep or len(piece.shared):
                phis[held] = sums = self._lockstep_sums(rows)
                self.advance_rows(rows, sums, violations[0, step], step < updates, unit)
        out[held] = rows
        return self.world.max(violations.max(axis=(0, 2)).astype(np.float64))

    def _lockstep_sums(self, rows: Array) -> Array:
        piece, sums = self.piece, np.zeros(rows.shape)
        if self.lockstep:
            self.partial_sums(
                self.threads,
                range(len(self.lockstep_tasks) - 1),
                *(self.lockstep_tasks, self.edges, self.owners, piece.indices, piece.values),
                *(rows, self.partials, self.scratch, *self.copy.tables),
            )
            firsts = np.searchsorted(self.owners, np.arange(self.lockstep))
            np.add.reduceat(self.partials, firsts, dtype=np.float64, out=sums)
        if len(piece.shared):
            shared = np.zeros((len(piece.shared), rows.shape[1]))
            shared[self.slots] = sums[: len(self.slots)]
            sums[: len(self.slots)] = self.world.sum(shared)[self.slots]
        return sums.astype(rows.dtype, copy=False)

    def finish(self, out: Array) -> None:
        """Complete the active rows of `out`, counting each shared row once. Collective."""
        out[self.borrowed] = 0
        self.copy.clear_unwritten(self.mode, out)
        self.factor.layout.collect(out)

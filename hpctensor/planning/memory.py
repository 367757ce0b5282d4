"""Estimates of the memory that one process needs, beyond Python and its libraries."""

from collections.abc import Sequence

import numpy as np

from hpctensor.arrays import Shape, index_type
from hpctensor.solvers.cp.state import CPSolver
from hpctensor.tensors.fusion import group_size
from hpctensor.tensors.sparse import Arrangement

BOOKKEEPING = 64  # bytes of ids, counts and places for each row


def cell_bytes(order: int, shape: Shape | None) -> int:
    return order * index_type(max(shape or [1])).itemsize + 8


def reading_bytes(order: int, shape: Shape | None, entries: int, processes: int) -> float:
    """Sorting takes a second copy."""
    return entries / processes * (2 * cell_bytes(order, shape) + 2)


def fit_bytes(
    shape: Shape,
    entries: int,
    solver: type[CPSolver],
    arrangement: Arrangement,
    processes: int,
    rows_held: Sequence[int] | None = None,
) -> float:
    """`rows_held` counts a process's rows of each factor. Without it, they are guessed."""
    each, rank = entries / processes, arrangement.rank
    value_bytes = np.dtype(arrangement.dtype).itemsize
    total = each * cell_bytes(len(shape), shape)
    for group in arrangement.groups:
        inputs = arrangement.inputs(shape, group, entries // processes)
        index_bytes = index_type(max(group_size(shape, modes) for modes in inputs)).itemsize
        total += each * (len(inputs) * index_bytes + value_bytes)
        if len(group) > 1:
            total += group_size(shape, group) / processes * (arrangement.row_bytes + BOOKKEEPING)
    rows = sum(rows_held) if rows_held else sum(min(size, each) for size in shape)
    # One more matrix serves the exchanges, and then the final score.
    total += rows * ((solver.matrices_per_factor + 1) * arrangement.row_bytes + BOOKKEEPING)
    model = sum(shape) / processes * rank * 8
    return total + model + (5 * len(shape) + 6) * rank * rank * 8

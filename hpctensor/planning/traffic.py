"""The balance and traffic of a fit on any count of processes, from the cuts that it would use."""

from dataclasses import dataclass

import numpy as np

from hpctensor.arrays import Array, even_bounds
from hpctensor.kernels.machine import padded_width
from hpctensor.runtime.cut import Cut
from hpctensor.runtime.exchange import owners_of
from hpctensor.runtime.numbering import distinct
from hpctensor.solvers.cp.state import Reductions
from hpctensor.tensors.coordinates import CoordinateTensor
from hpctensor.tensors.layout import is_replicated
from hpctensor.tensors.piece import Dealer
from hpctensor.tensors.sparse import Arrangement, mode_bounds


@dataclass
class Traffic:
    cuts: list[Cut]
    received: Array  # bytes an iteration, for each process
    rows_held: list[Array]  # for each mode and process


def imbalance(loads: Array) -> float:
    """The largest over the mean."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0


def _touched(tensor: CoordinateTensor, parts: Array, mode: int, count: int) -> Array:
    """The distinct (part, row) pairs of this process's entries, each as part × size + row."""
    size = tensor.shape[mode]
    pairs = parts.astype(np.int64) * size + tensor.indices[:, mode].astype(np.int64)
    return distinct(pairs[:, None], 0, count * size)[0]


def _merged(
    tensor: CoordinateTensor, pairs: list[Array], size: int, count: int
) -> tuple[Array, Array]:
    """The parts and rows of distinct pairs, spread so that no two processes count the same."""

    def unique(values: Array) -> Array:
        return distinct(values[:, None], 0, count * size)[0]

    mine = unique(np.concatenate(pairs))
    homes = np.diff(np.searchsorted(mine, even_bounds(count * size, tensor.world.size)))
    return np.divmod(unique(tensor.world.route(homes, mine)[0]), size)


def simulate(
    tensor: CoordinateTensor, arrangement: Arrangement, reductions: Reductions, count: int
) -> Traffic:
    """For `count` processes. Collective."""
    world, shape, rank = tensor.world, tensor.shape, arrangement.rank
    touched: list[list[Array]] = [[] for _ in shape]
    cuts = []
    for group in arrangement.groups:
        dealer = Dealer(tensor, group, count, arrangement.cost)
        parts = np.zeros(len(tensor.values), np.uint32)
        for stretch, dealt in dealer.rounds():
            parts[stretch] = 0 if dealt is None else dealt
        cuts.append(dealer.cut)
        for mode in range(len(shape)):
            touched[mode].append(_touched(tensor, parts, mode, count))

    def tally(processes: Array) -> Array:
        return world.sum(np.bincount(processes, minlength=count))

    itemsize = np.dtype(arrangement.dtype).itemsize
    received, rows_held = np.zeros(count, np.int64), []
    for number, (group, cut) in enumerate(zip(arrangement.groups, cuts, strict=True)):
        for mode in group:
            size, bounds = shape[mode], mode_bounds(shape, group, mode, cut.bounds)
            received += reductions.always + reductions.per_shared_row * len(cut.shared)
            readers, rows = _merged(tensor, touched[mode], size, count)
            if is_replicated(size, rank):
                filled = np.count_nonzero(world.sum(np.bincount(rows, minlength=size)))
                received += filled * padded_width(rank, arrangement.dtype) * itemsize
                rows_held.append(np.full(count, filled))
                continue
            rows_held.append(tally(readers))
            moved = tally(readers[owners_of(rows, bounds) != readers])
            writers, rows = _merged(tensor, [touched[mode][number]], size, count)
            owners = owners_of(rows, bounds)
            moved += tally(owners[owners != writers])
            received += moved * rank * itemsize + reductions.if_partitioned
    return Traffic(cuts, received * (count > 1), rows_held)

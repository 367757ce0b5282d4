"""Putting a distributed list of entries in lexicographic order, with equal cells summed."""

import bisect
import itertools

import numpy as np

from hpctensor.arrays import Array, Shape, chunks, offsets
from hpctensor.kernels import indices as kernels
from hpctensor.runtime.world import World

Cells = tuple[Array, Array]  # indices (entries × order) and values
Cell = list[int]

DIGIT_BITS = 16
SAMPLES = 256  # from each process, to choose splitters


def is_sorted(world: World, indices: Array) -> bool:
    """Whether the cells rise strictly, within and across processes. Collective."""
    if not world.min(int(kernels.is_increasing(indices))):
        return False
    ends = world.gather(indices[[0, -1]].tolist() if len(indices) else None)
    return all(left[1] < right[0] for left, right in itertools.pairwise(filter(None, ends)))


def sort_locally(indices: Array, values: Array, shape: Shape) -> Cells:
    """A radix sort. It overwrites its arguments, and adds equal cells in the order given."""
    if kernels.is_increasing(indices):
        return indices, values
    spare = np.empty_like(indices), np.empty_like(values)
    digits = np.empty((len(values), 1), np.uint16)
    for mode in reversed(range(len(shape))):
        bits = (shape[mode] - 1).bit_length()
        step = -(-bits // -(-bits // DIGIT_BITS)) if bits else 1
        for shift in range(0, bits, step):
            for piece in chunks(0, len(values)):
                digits[piece, 0] = (indices[piece, mode] >> shift) & (2**step - 1)
            counts = np.zeros(2**step, np.int64)
            kernels.count_column(digits, 0, counts)
            kernels.scatter(digits[:, 0], offsets(counts), indices, values, *spare)
            (indices, values), spare = spare, (indices, values)
    count = kernels.merge(indices, values, indices[:0], values[:0], indices, values)
    if 2 * count < len(values):
        return indices[:count].copy(), values[:count].copy()
    return indices[:count], values[:count]


def choose_splitters(world: World, indices: Array) -> list[Cell]:
    """Cells that divide all processes' sorted lists about evenly. Collective."""
    count = min(SAMPLES, len(indices))
    samples = world.concatenate(indices[np.arange(count) * len(indices) // max(count, 1)])
    weights = world.concatenate(np.full(count, len(indices) / max(count, 1)))
    if not len(samples):
        return [[] for _ in range(world.size - 1)]
    order = np.lexsort(samples.T[::-1])
    running = np.cumsum(weights[order])
    goals = running[-1] * np.arange(1, world.size) / world.size
    return samples[order[np.searchsorted(running, goals, "right")]].tolist()


def route_sorted(world: World, indices: Array, values: Array, splitters: list[Cell]) -> Cells:
    """Send each process its range of a sorted list. Collective."""
    cuts = [bisect.bisect_left(indices, cell, key=np.ndarray.tolist) for cell in splitters]
    indices, values = world.route(np.diff([0, *cuts, len(values)]), indices, values)
    return indices, values


def merged(left: Cells, right: Cells) -> Cells:
    """Two sorted lists as one."""
    room = len(left[1]) + len(right[1])
    indices, values = np.empty((room, left[0].shape[1]), left[0].dtype), np.empty(room)
    count = kernels.merge(*left, *right, indices, values)
    return indices[:count], values[:count]

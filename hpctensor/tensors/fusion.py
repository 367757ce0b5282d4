"""Fusing short modes: treating a group of them as one mode, whose factor is their Khatri-Rao
product.

Fused as the rows of a copy of the entries, a group's modes share one pass over them. Fused as
its inputs, they cost one row load an entry instead of several.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from hpctensor.arrays import Array, Shape, chunks, index_type

Group = tuple[int, ...]

ENTRIES_PER_FUSED_ROW = 8  # a group with fewer has too little to share
TABLE_BYTES = 2 << 20  # a larger fused input misses the cache more than it saves
FUSED_ROW_COST = 4  # in row loads, for each mode of the group
TYPICAL_ROW_BYTES = 128


def group_size(shape: Shape, group: Group) -> int:
    return math.prod(shape[mode] for mode in group)


def fuse_inputs(shape: Shape, output: Group, entries: int, row_bytes: int) -> list[Group]:
    """The modes outside `output`, packed into few tables that each stay in cache."""
    limit = min(TABLE_BYTES // row_bytes, entries // ENTRIES_PER_FUSED_ROW)
    modes = _longest_first(shape, [mode for mode in range(len(shape)) if mode not in output])
    packings = (_balanced(shape, modes, count) for count in range(1, len(modes) + 1))
    return next(groups for groups in packings if _fits(shape, groups, limit))


@functools.cache
def fuse_outputs(shape: Shape, entries: int) -> list[Group]:
    """The grouping that makes a sweep cheapest. It depends on the tensor alone, because it
    sets the order of updates."""

    def cost(groups: list[Group]) -> float:
        loads = sum(len(fuse_inputs(shape, g, entries, TYPICAL_ROW_BYTES)) + 0.5 for g in groups)
        fused = sum(len(group) * group_size(shape, group) for group in groups if len(group) > 1)
        return entries * loads + FUSED_ROW_COST * fused

    modes = _longest_first(shape, range(len(shape)))
    candidates = (
        sorted(
            [(mode,) for mode in modes[:apart]] + _balanced(shape, modes[apart:], count), key=min
        )
        for apart in reversed(range(len(modes)))
        for count in range(1, max(2, len(modes) - apart))
    )
    limit = entries // ENTRIES_PER_FUSED_ROW
    return min((g for g in candidates if len(g) > 1 and _fits(shape, g, limit)), key=cost)


def _longest_first(shape: Shape, modes: Sequence[int]) -> list[int]:
    return sorted(modes, key=lambda mode: -shape[mode])


def _fits(shape: Shape, groups: list[Group], limit: int) -> bool:
    return all(len(group) == 1 or group_size(shape, group) <= limit for group in groups)


def _balanced(shape: Shape, modes: list[int], count: int) -> list[Group]:
    """`count` groups of about one size, each led by its longest mode."""
    groups: list[Group] = [(mode,) for mode in modes[:count]]
    for mode in modes[count:]:
        groups[min(range(count), key=lambda g: group_size(shape, groups[g]))] += (mode,)
    return groups


def fuse(indices: Array, shape: Shape, groups: Sequence[Group]) -> Array:
    """Each entry's index in each group, as entries × groups."""
    dtype = index_type(max(group_size(shape, group) for group in groups))
    fused = np.empty((len(indices), len(groups)), dtype)
    for piece in chunks(0, len(indices), 1 << 15):
        for column, group in enumerate(groups):
            index = indices[piece, group[0]]
            for mode in group[1:]:
                index = index.astype(np.int64) * shape[mode] + indices[piece, mode]
            fused[piece, column] = index
    return fused


def unfuse(ids: Array, shape: Shape, group: Group) -> tuple[Array, ...]:
    """The index in each of the group's modes."""
    return np.unravel_index(ids, [shape[mode] for mode in group])

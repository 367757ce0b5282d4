"""Counting, renumbering, sorting and moving entries and rows."""

from hpctensor.arrays import Array
from hpctensor.kernels.compiler import helper, kernel


@kernel
def count_column(indices: Array, column: int, counts: Array) -> None:
    for at in range(len(indices)):
        counts[indices[at, column]] += 1


@kernel
def renumber_column(indices: Array, column: int, table: Array, out: Array, into: int) -> None:
    for at in range(len(indices)):
        out[at, into] = table[indices[at, column]]


@kernel
def scatter(
    keys: Array,
    cursors: Array,
    indices: Array,
    values: Array,
    new_indices: Array,
    new_values: Array,
) -> None:
    """The moving half of a stable counting sort: each entry goes to its key's cursor.

    Columns that `new_indices` lacks are dropped.
    """
    for at in range(len(keys)):
        place = cursors[keys[at]]
        cursors[keys[at]] = place + 1
        for column in range(new_indices.shape[1]):
            new_indices[place, column] = indices[at, column]
        new_values[place] = values[at]


@kernel
def deal(keys: Array, cursors: Array, parts: Array, splits: Array, out: Array) -> None:
    """The part that each entry's place in key order falls in. `parts` has each cursor's part."""
    for at in range(len(keys)):
        key = keys[at]
        while cursors[key] >= splits[parts[key] + 1]:
            parts[key] += 1
        out[at] = parts[key]
        cursors[key] += 1


@helper
def _compare(left: Array, at: int, right: Array, other: int) -> int:
    """Negative, zero or positive as cell left[at] comes before, at or after right[other]."""
    for column in range(left.shape[1]):
        if left[at, column] != right[other, column]:
            return -1 if left[at, column] < right[other, column] else 1
    return 0


@kernel
def is_increasing(indices: Array) -> bool:
    at = 1
    while at < len(indices) and _compare(indices, at - 1, indices, at) < 0:
        at += 1
    return at >= len(indices)


@kernel
def merge(
    left: Array,
    left_values: Array,
    right: Array,
    right_values: Array,
    out: Array,
    out_values: Array,
) -> int:
    """Merge two sorted lists of entries, summing equal cells. Returns how many are left.

    If `right` is empty, `out` may be `left`.
    """
    at = other = count = 0
    while at < len(left) or other < len(right):
        if other == len(right) or (at < len(left) and _compare(left, at, right, other) <= 0):
            source, place, value = left, at, left_values[at]
            at += 1
        else:
            source, place, value = right, other, right_values[other]
            other += 1
        if count and _compare(out, count - 1, source, place) == 0:
            out_values[count - 1] += value
        else:
            for column in range(out.shape[1]):
                out[count, column] = source[place, column]
            out_values[count] = value
            count += 1
    return count


@kernel
def pack_rows(matrix: Array, rows: Array, packed: Array) -> None:
    """packed = matrix[rows], less the columns that `packed` lacks."""
    for at in range(len(rows)):
        source, target = matrix[rows[at]], packed[at]
        for column in range(len(target)):
            target[column] = source[column]


@kernel
def unpack_rows(packed: Array, rows: Array, matrix: Array, add: bool) -> None:
    for at in range(len(rows)):
        source, target = packed[at], matrix[rows[at]]
        for column in range(len(source)):
            target[column] = source[column] + (target[column] if add else 0)

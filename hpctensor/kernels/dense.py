"""Work on tall, narrow factor matrices, in one pass over their rows.

At these shapes BLAS spends more time packing than multiplying, and needs a pass an operation.
"""

import functools

from hpctensor.arrays import Array
from hpctensor.kernels.compiler import Function, kernel, specialised, threaded
from hpctensor.kernels.machine import CACHE_LINE, LEVEL_1_BYTES, REGISTER_LINES
from hpctensor.kernels.rows import load, load_tile, spread_tile, store, store_tile, zeros

TILE = 8 if REGISTER_LINES >= 16 else 4  # matrix rows multiplied at once
FLUSH_ROWS = 4096  # partial Grams move to float64 this often


@functools.cache
def block_rows(width: int, itemsize: int) -> int:
    """How many rows `transform_rows` takes at a time."""
    return min(64, max(24, LEVEL_1_BYTES // (width * itemsize) // TILE * TILE))


@specialised(threaded)
def transform_rows(width: int, itemsize: int) -> Function:
    lanes, block = CACHE_LINE // itemsize, block_rows(width, itemsize)
    tile = TILE * lanes

    def task(
        number: int,
        thread: int,
        tasks: Array,
        factor: Array,
        matrix: Array,
        rank: int,
        scratches: Array,
        sums: Array,
    ) -> None:
        """factor ← factor @ matrix. sums[number] receives the new rows' Gram and, in one more
        row, each column's inner product with its old self. A scratch has 2 blocks + that."""
        scratch, gram = scratches[thread], sums[number]
        old, new, partial = scratch[:block], scratch[block : 2 * block], scratch[2 * block :]
        gram.fill(0)
        pending, stop = 0, tasks[number + 1]
        for first in range(tasks[number], stop, block):
            count = min(block, stop - first)
            for at in range(0, count * width, lanes):
                store(old, at, load(factor, first * width + at, lanes))
            for top in range(0, count, TILE):
                for column in range(0, width, lanes):
                    summed = zeros(factor, tile)
                    for k in range(rank):
                        left = spread_tile(old, top * width + k, width, tile)
                        summed = summed + left * load_tile(matrix, k * width + column, 0, tile)
                    store_tile(new, top * width + column, width, summed)
            for column in range(0, width, lanes):
                inner = load(partial, width * width + column, lanes)
                for at in range(column, count * width, width):
                    line = load(new, at, lanes)
                    inner = inner + line * load(old, at, lanes)
                    store(factor, first * width + at, line)
                store(partial, width * width + column, inner)
            for top in range(0, rank, TILE):
                for column in range(top // lanes * lanes, width, lanes):
                    summed = load_tile(partial, top * width + column, width, tile)
                    for k in range(count):
                        left = spread_tile(new, k * width + top, 1, tile)
                        summed = summed + left * load_tile(new, k * width + column, 0, tile)
                    store_tile(partial, top * width + column, width, summed)
            pending += count
            if pending >= FLUSH_ROWS or first + count == stop:
                pending = 0
                for top in range(width + 1):
                    for column in range(width):
                        gram[top, column] += partial[top, column]
                partial.fill(0)
        for top in range(width):
            for column in range(top):
                gram[top, column] = gram[column, top]

    return task


@threaded
def sum_columns(number: int, _thread: int, tasks: Array, factor: Array, sums: Array) -> None:
    summed = sums[number]
    for row in range(tasks[number], tasks[number + 1]):
        entries = factor[row]
        for column in range(len(summed)):
            summed[column] += entries[column]


@threaded
def scale_columns(
    number: int, _thread: int, tasks: Array, source: Array, scales: Array, out: Array
) -> None:
    for row in range(tasks[number], tasks[number + 1]):
        entries, scaled = source[row], out[row]
        for column in range(len(scales)):
            scaled[column] = entries[column] * scales[column]


@kernel
def place_rows(
    factor: Array, rows: Array, columns: Array, scales: Array, out: Array, places: Array
) -> None:
    """out[places] = (factor[rows] * scales)[:, columns]."""
    for at in range(len(rows)):
        entries, placed = factor[rows[at]], out[places[at]]
        for column in range(len(columns)):
            placed[column] = entries[columns[column]] * scales[columns[column]]

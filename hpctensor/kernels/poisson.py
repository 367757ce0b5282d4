"""Multiplicative updates of Poisson CP rows: b ← b ∗ Φ, with Φ = Σ x π / (b · π).

The update is written once, as `_accumulate` and `_advance`. `private_rows` gathers the
products π of a batch of rows and loops over both while they are in cache. Rows that are too
long for that, or shared, go a step at a time through `partial_sums` and `advance_rows`.
"""

from typing import Any

import numpy as np

from hpctensor.arrays import Array
from hpctensor.kernels.compiler import Function, inline, kernel, specialised, threaded
from hpctensor.kernels.machine import CACHE_LINE, LEVEL_1_BYTES, REGISTER_LINES
from hpctensor.kernels.reductions import four_ratios, largest_line, total
from hpctensor.kernels.rows import larger, load, product, smaller, store, zeros
from hpctensor.kernels.scalars import flush_subnormals, item, restore_subnormals

STUCK_BELOW = 1e-10  # an entry under this whose gradient points up is an inadmissible zero
NUDGE = 0.01  # and is raised by this much (Chi and Kolda's κ)


def _constants(width: int, itemsize: int) -> tuple[int, bool, Any]:
    """Lanes in a line; whether four products fit in registers; the guard against underflow."""
    lanes = CACHE_LINE // itemsize
    in_fours = width // lanes <= max(2, REGISTER_LINES // 8)
    return lanes, in_fours, np.float64(1e-300) if itemsize == 8 else np.float32(1e-37)


@inline
def _accumulate(
    row: Any,
    tables: Any,
    indices: Any,
    values: Array,
    at: int,
    end: int,
    shift: int,
    width: int,
    ahead: int,
    in_fours: bool,
    floor: float,
) -> Any:
    """Φ over entries `at` to `end`. Entry e has its product at place e - shift."""
    even = odd = zeros(tables[0], width)
    while in_fours and at + 3 < end:
        a = product(tables, indices, at - shift, 0, width, width, ahead)
        b = product(tables, indices, at - shift + 1, 0, width, width, ahead)
        c = product(tables, indices, at - shift + 2, 0, width, width, ahead)
        d = product(tables, indices, at - shift + 3, 0, width, width, ahead)
        ratios = four_ratios(values, at, (a * row, b * row, c * row, d * row), floor)
        even = even + ratios[0] * a + ratios[2] * c
        odd = odd + ratios[1] * b + ratios[3] * d
        at += 4
    while at < end:
        a = product(tables, indices, at - shift, 0, width, width, ahead)
        mean = total(a * row)
        even = even + item(values, at) / (mean if mean > floor else floor) * a
        at += 1
    return even + odd


@inline
def _advance(row: Any, phi: Any, unit: float, floor: float) -> Any:
    """The next row, and the KKT violation |min(b, 1 - Φ)| of this one, where b = unit × row."""
    phi = smaller(phi, 1 / floor)  # an infinite Φ would turn a zero into NaN
    violation = larger(smaller(unit * row, 1 - phi), phi - 1)
    return row * phi, largest_line(violation)


@specialised(threaded)
def private_rows(width: int, itemsize: int, ahead: int) -> Function:
    lanes, in_fours, floor = _constants(width, itemsize)
    batch_entries = LEVEL_1_BYTES // (width * itemsize)

    def task(
        number: int,
        thread: int,
        tasks: Array,
        starts: Array,
        targets: Array,
        indices: Array,
        values: Array,
        source: Array,
        out: Array,
        phis: Array,
        scratches: Array,
        violations: Array,
        updates: int,
        unit: float,
        *tables: Any,
    ) -> None:
        """Evaluate Φ `violations.shape[1]` times, and apply the first `updates` of them."""
        mode = flush_subnormals()
        scratch, steps = scratches[thread], violations.shape[1]
        first, stop = tasks[number], tasks[number + 1]
        while first < stop:
            shift, last = item(starts, first), first + 1
            # Each row of the batch also keeps a row of `out` in cache.
            while last < stop and item(starts, last + 1) - shift + last - first <= batch_entries:
                last += 1
            for at in range(shift, item(starts, last)):
                gathered = product(tables, indices, at, 0, width, width, ahead)
                store(scratch, (at - shift) * width, gathered)
            for step in range(steps):
                slot = (thread * steps + step) * lanes
                worst = load(violations, slot, lanes)
                current = out if step else source
                for segment in range(first, last):
                    place = item(targets, segment) * width
                    begin, end = item(starts, segment), item(starts, segment + 1)
                    row = load(current, place, width)
                    phi = _accumulate(
                        row, (scratch,), None, values, begin, end, shift, width, 0, in_fours, floor
                    )
                    advanced, violation = _advance(row, phi, unit, floor)
                    worst = larger(violation, worst)
                    store(out, place, advanced if step < updates else row)
                    if step == steps - 1:
                        store(phis, place, phi)
                store(violations, slot, worst)
            first = last
        restore_subnormals(mode)

    return task


@specialised(threaded)
def partial_sums(width: int, itemsize: int, ahead: int) -> Function:
    _, in_fours, floor = _constants(width, itemsize)

    def task(
        number: int,
        _thread: int,
        tasks: Array,
        starts: Array,
        owners: Array,
        indices: Array,
        values: Array,
        rows: Array,
        sums: Array,
        *tables: Any,
    ) -> None:
        """sums[s] = Φ over segment s, which is part of rows[owners[s]]."""
        mode = flush_subnormals()
        for segment in range(tasks[number], tasks[number + 1]):
            row = load(rows, owners[segment] * width, width)
            begin, end = starts[segment], starts[segment + 1]
            phi = _accumulate(
                row, tables, indices, values, begin, end, 0, width, ahead, in_fours, floor
            )
            store(sums, segment * width, phi)
        restore_subnormals(mode)

    return task


@specialised(kernel)
def advance_rows(width: int, itemsize: int) -> Function:
    lanes, _, floor = _constants(width, itemsize)

    def advance(rows: Array, phis: Array, worst: Array, update: bool, unit: float) -> None:
        for place in range(0, rows.size, width):
            row = load(rows, place, width)
            advanced, violation = _advance(row, load(phis, place, width), unit, floor)
            store(worst, 0, larger(violation, load(worst, 0, lanes)))
            store(rows, place, advanced if update else row)

    return advance


@threaded
def weigh_rows(
    number: int, _thread: int, tasks: Array, factor: Array, phis: Array, weights: Array, one: float
) -> None:
    """B = (A + κ at inadmissible zeros) × weights, in place. A's columns sum to `one`."""
    stuck_below, nudge = STUCK_BELOW * one, NUDGE * one
    for row in range(tasks[number], tasks[number + 1]):
        entries, phi = factor[row], phis[row]
        for column in range(len(entries)):
            stuck = (entries[column] < stuck_below) & (phi[column] > 1)
            entries[column] = (entries[column] + (nudge if stuck else 0.0)) * weights[column]

"""Sums and maxima across the lanes of a `Row`."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpctensor.kernels.rows import FAST, Row, select, shuffle, splat, split
from hpctensor.kernels.scalars import I32, address


def _add_lines(builder: Any, row: Any) -> Any:
    """Two chains, so that a wide row does not wait on one long run of additions."""
    add = functools.partial(builder.fadd, flags=FAST)
    lines = split(builder, row)
    chains = [lines] if len(lines) < 6 else [lines[::2], lines[1::2]]
    return functools.reduce(add, [functools.reduce(add, chain) for chain in chains])


def _halve(builder: Any, vector: Any, lanes: int) -> Any:
    """Add a vector's upper half to its lower until `lanes` are left."""
    while (half := vector.type.count // 2) >= lanes:
        lower = shuffle(builder, vector, vector, list(range(half)))
        vector = builder.fadd(lower, shuffle(builder, vector, vector, list(range(half, 2 * half))))
    return vector


def _interleave(builder: Any, left: Any, right: Any, run: int) -> Any:
    """Add neighbouring runs of lanes in each vector, and interleave the two results."""
    lanes = left.type.count
    first = [i - run + lanes if i // run % 2 else i for i in range(lanes)]
    second = [i + run for i in first]
    return builder.fadd(shuffle(builder, left, right, first), shuffle(builder, left, right, second))


@intrinsic
def total(_: Any, row: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.extract_element(_halve(builder, _add_lines(builder, args[0]), 1), I32(0))

    return row.scalar(row), emit


@intrinsic
def line_sum(_: Any, row: Any) -> Any:
    """The sum of a row's lines, as a row of one line."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_add_lines(builder, args[0])])

    return Row(row.scalar, row.lanes)(row), emit


@intrinsic
def four_ratios(_: Any, values: Any, offset: Any, rows: Any, floor: Any) -> Any:
    """`values[offset + i] / max(total(rows[i]), floor)` for four rows, sharing the shuffles."""
    scalar = rows[0].scalar

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (_add_lines(builder, builder.extract_value(args[2], i)) for i in range(4))
        pairs = _interleave(builder, a, b, 1), _interleave(builder, c, d, 1)
        totals = _halve(builder, _interleave(builder, *pairs, 2), 4)
        least = splat(builder, context.cast(builder, args[3], floor, scalar), 4)
        start = address(context, builder, signature, args)
        four = builder.bitcast(start, ir.VectorType(start.type.pointee, 4).as_pointer())
        numerators = builder.load(four, align=4)
        if values.dtype != scalar:
            numerators = builder.fpext(numerators, totals.type)
        ratios = builder.fdiv(numerators, select(">")(builder, totals, least))
        return cgutils.pack_array(
            builder, [builder.extract_element(ratios, I32(i)) for i in range(4)]
        )

    return types.UniTuple(scalar, 4)(values, offset, rows, floor), emit


@intrinsic
def largest_line(_: Any, row: Any) -> Any:
    """The lane-wise maximum of a row's lines, as a row of one line."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        largest = functools.partial(select(">"), builder)
        return cgutils.pack_array(builder, [functools.reduce(largest, split(builder, args[0]))])

    return Row(row.scalar, row.lanes)(row), emit

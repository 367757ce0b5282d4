"""`ingest`: count or sum the rows of tables into a labelled tensor."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpctensor.api import checks
from hpctensor.api.inputs import Inputs, is_path
from hpctensor.arrays import MAX_ORDER
from hpctensor.errors import InputError
from hpctensor.io import hdf5_writer
from hpctensor.io.output import PathLike
from hpctensor.io.tables.reader import TableReader
from hpctensor.tensors.coordinates import CoordinateTensor
from hpctensor.tensors.sorting import sort_locally


class IngestedTensor(CoordinateTensor):
    """`rows_dropped` counts those of `rows_read` whose value was unset."""

    rows_read: int
    rows_dropped: int


def ingest(
    tables: PathLike | Sequence[PathLike],
    mode: Sequence[str],
    *,
    value: str | None = None,
    aggregate: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    comm: Any = None,
) -> IngestedTensor:
    """A tensor with a mode for each column in `mode`, whose cells count the rows of the CSV
    files `tables`, or sum their column `value`. Collective."""
    paths, names = _paths(tables), _mode_names(mode)
    value = None if value is None else _column_name("--value", value)
    _check_aggregate(aggregate, value)
    inputs = Inputs(*paths, comm=comm)
    destination = inputs.output(output, hdf5_writer.SUFFIXES, overwrite)  # .tns has no labels

    reader = TableReader(inputs.world, paths, names, value)
    tensor = IngestedTensor(inputs.world, reader.read(sort_locally, inputs.options.admit))
    tensor.refuse(lambda sums: ~np.isfinite(sums), "The sum overflows: use a larger unit")
    tensor.files = paths
    tensor.rows_read, tensor.rows_dropped = reader.tally.read, reader.tally.dropped
    if destination:
        rows = {"rows_read": tensor.rows_read, "rows_dropped": tensor.rows_dropped}
        tensor.write(destination, {"value": value, **rows})
    return tensor


def _paths(tables: Any) -> list[Path]:
    listed = list(tables) if np.iterable(tables) and not is_path(tables) else [tables]
    if not listed or not all(map(is_path, listed)) or hasattr(tables, "columns"):
        raise InputError("`tables` must be the path of a CSV file, or a list of such paths")
    seen = set()
    for table in listed:
        if (real := os.path.realpath(table)) in seen:
            raise InputError(f"{table} is given twice, so its rows would count twice. Give it once")
        seen.add(real)
    return [Path(table) for table in listed]


def _column_name(option: str, name: Any) -> str:
    if not (isinstance(name, str) and name.strip()):
        raise InputError(f"{option} must be the name of a column, not {name!r}")
    return name.strip()


def _mode_names(mode: Any) -> list[str]:
    names = [_column_name("--mode", name) for name in (mode if np.ndim(mode) else [mode])]
    if not 2 <= len(names) <= MAX_ORDER:
        raise InputError(
            f"a tensor needs 2 to {MAX_ORDER} modes, not {len(names)}. Give --mode for each column"
        )
    return names


def _check_aggregate(aggregate: str | None, value: str | None) -> None:
    if aggregate is not None:
        checks.one_of("--aggregate", aggregate, ["count", "sum"])
    if aggregate == "count" and value is not None:
        raise InputError("--aggregate count counts rows and has no use for --value. Leave one out")
    if aggregate == "sum" and value is None:
        raise InputError("--aggregate sum needs a column to add up. Give --value")

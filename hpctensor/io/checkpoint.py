"""Checkpoint files: all of a fit's state, by global index, so that any processes can read it."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hpctensor.arrays import Array, even_bounds
from hpctensor.errors import InputError
from hpctensor.io import hdf5, hdf5_writer
from hpctensor.io.modes import Modes
from hpctensor.io.output import Output
from hpctensor.runtime.blocks import RowBlocks
from hpctensor.runtime.world import World


@dataclass
class State:
    """`arrays` are small, and the same on every process. `matrices` are spread over them."""

    arrays: dict[str, Array] = field(default_factory=dict)
    matrices: dict[str, RowBlocks] = field(default_factory=dict)

    def add(self, prefix: str, other: "State") -> None:
        self.arrays |= {f"{prefix}/{name}": array for name, array in other.arrays.items()}
        self.matrices |= {f"{prefix}/{name}": rows for name, rows in other.matrices.items()}

    def part(self, prefix: str) -> "State":
        def inside(items: dict[str, Any]) -> dict[str, Any]:
            split = ((*name.partition("/"), item) for name, item in items.items())
            return {rest: item for first, _, rest, item in split if first == prefix}

        return State(inside(self.arrays), inside(self.matrices))

    def checksum(self) -> str:
        """Collective."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].tobytes())
        for name in sorted(self.matrices):
            digest.update(f"{name} {self.matrices[name].fingerprint()}".encode())
        return digest.hexdigest()[:16]


def _sealed(record: dict[str, Any], state: State) -> str:
    return hashlib.sha256((json.dumps(record) + state.checksum()).encode()).hexdigest()[:16]


def write_checkpoint(output: Output, modes: Modes, record: dict[str, Any], state: State) -> None:
    """`record` is anything that JSON can hold. Collective."""
    datasets = {f"arrays/{name}": array for name, array in state.arrays.items()}
    spread = {f"matrices/{name}": hdf5_writer.Spread.of(m) for name, m in state.matrices.items()}
    summary = {"record": record, "checksum": _sealed(record, state)}
    hdf5_writer.write(output, "checkpoint", Modes(modes.shape), {**datasets, **spread}, summary)


def read_record(world: World, path: Path) -> dict[str, Any]:
    """Collective."""
    with world.together():
        record = hdf5.read_summary(path).get("record")
        if not isinstance(record, dict):
            raise _damaged(path)
    return record


def read_state(world: World, path: Path) -> State:
    """Collective."""
    state = State()
    with world.together(), hdf5.opened(path) as file:
        names: list[str] = []
        file.visit(names.append)
        for name in (name for name in names if hasattr(file[name], "shape")):
            dataset, (group, _, key) = hdf5.numbers(file, name), name.partition("/")
            if group == "arrays":
                state.arrays[key] = np.asarray(dataset[()])
            else:
                bounds = even_bounds(len(dataset), world.size)
                block = dataset[slice(*world.share(len(dataset)))]
                state.matrices[key] = RowBlocks(world, bounds, block)
        summary = hdf5.read_summary(path)
    if _sealed(summary["record"], state) != summary.get("checksum"):
        raise _damaged(path)
    return state


def _damaged(path: Path) -> InputError:
    return InputError(f"the checkpoint {path} is damaged. Remove it to start afresh")

"""Which reader or writer a path calls for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from hpctensor.errors import InputError
from hpctensor.io import hdf5, hdf5_writer, npy, tns, tns_writer
from hpctensor.io.contents import DenseSource, Entries, ReadOptions
from hpctensor.io.output import Output, PathLike
from hpctensor.runtime.world import World

MODEL_SUFFIXES = hdf5_writer.SUFFIXES
TENSOR_SUFFIXES = hdf5_writer.SUFFIXES + tns_writer.SUFFIXES


@dataclass(frozen=True)
class Location:
    """A file, and the dataset that `FILE:NAME` picks from it."""

    path: Path
    dataset: str | None = None

    @staticmethod
    def of(argument: PathLike) -> "Location":
        file, _, dataset = os.fspath(argument).rpartition(":")
        if not os.path.exists(argument) and os.path.isfile(file):
            return Location(Path(file), dataset)
        return Location(Path(argument))

    def kind(self, world: World) -> str:
        """`text`, `npy`, or the kind of an HDF5 file. Collective."""
        with world.together():
            require_file(self.path)
            if h5py.is_hdf5(self.path):
                return "dense" if self.dataset else hdf5.kind_of(self.path)
            if self.dataset or self.path.suffix.lower() in hdf5_writer.SUFFIXES:
                raise InputError(f"{self.path} is not an HDF5 file. Check its name, or its copy")
            return "npy" if self.path.suffix.lower() == ".npy" else "text"


def require_file(path: Path) -> None:
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the name")
    if not path.is_file():
        raise InputError(f"{path} is not a plain file. Save the data to one first")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read. Check its permissions")


def read_tensor(world: World, location: Location, options: ReadOptions) -> Entries | DenseSource:
    """Collective."""
    kind, path = location.kind(world), location.path
    if kind == "text":
        return tns.read_tns(world, path, options)
    if kind == "sparse":
        return hdf5.read_sparse(world, path, options)
    with world.together():
        if kind not in ("dense", "npy"):
            raise InputError(f"{path} is a {kind} file, not a tensor. Check the arguments' order")
        source = (
            npy.open_npy(path) if kind == "npy" else hdf5.open_dense(world, path, location.dataset)
        )
        options.require_none(source.modes.shape, source.origin)
    return source


def write_entries(
    output: Output, entries: Entries, summary: Mapping[str, Any] | None = None
) -> None:
    """Collective."""
    if output.has_suffix(tns_writer.SUFFIXES):
        tns_writer.write_tns(output, entries)
    else:
        hdf5_writer.write_sparse(output, entries, summary)

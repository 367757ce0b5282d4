"""The CP model: Σ over components of weight × the outer product of one column a mode."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hpctensor.arrays import Array, Shape, chunks, describe_shape, even_bounds
from hpctensor.errors import InputError
from hpctensor.io import hdf5, hdf5_writer
from hpctensor.io.checkpoint import State
from hpctensor.io.contents import Box
from hpctensor.io.formats import MODEL_SUFFIXES
from hpctensor.io.modes import Modes
from hpctensor.io.output import Output, PathLike
from hpctensor.kernels.machine import aligned_zeros, padded_width
from hpctensor.kernels.mttkrp import cell_values
from hpctensor.runtime.blocks import RowBlocks
from hpctensor.runtime.numbering import Numbering, distinct
from hpctensor.runtime.world import World


@dataclass(repr=False, eq=False)
class CPModel:
    """Process p holds rows bounds[mode][p] up to bounds[mode][p + 1] of each factor, in `blocks`.

    Methods are collective, and so is the first use of `factors`.
    """

    world: World
    modes: Modes
    weights: Array
    own_rows: list[Array]
    bounds: list[Array]
    summary: dict[str, Any] = field(default_factory=dict)  # what `--json` prints
    history: dict[str, Array] = field(default_factory=dict)  # a value for each iteration
    origin: str = "the model"
    files: list[Path] = field(default_factory=list)  # that it came from

    @staticmethod
    def read(world: World, path: Path) -> "CPModel":
        stored = hdf5.read_cp(world, path)
        model = CPModel.of_even_blocks(
            world, stored.modes, stored.weights, stored.blocks, str(path)
        )
        model.summary, model.history, model.files = stored.summary, stored.history, [path]
        return model

    @staticmethod
    def of_even_blocks(
        world: World, modes: Modes, weights: Array, blocks: list[Array], origin: str
    ) -> "CPModel":
        with world.together():
            if not len(weights) or not all(np.isfinite(a).all() for a in (weights, *blocks)):
                raise InputError(f"{origin} is empty, or holds NaN or infinity. Fit it again")
        bounds = [even_bounds(size, world.size) for size in modes.shape]
        return CPModel(world, modes, weights, blocks, bounds, origin=origin)

    def __repr__(self) -> str:
        return f"<CP model of rank {self.rank}, {describe_shape(self.shape)}>"

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> Shape:
        return self.modes.shape

    @property
    def mode_names(self) -> tuple[str, ...] | None:
        return self.modes.names

    @property
    def labels(self) -> dict[int, Array]:
        return self.modes.whole_labels()

    @property
    def loss(self) -> str:
        return str(self.summary.get("loss", "gaussian"))

    @functools.cached_property
    def factors(self) -> list[Array]:
        """The whole factors, size × rank each, on every process."""
        return [self.world.concatenate(block) for block in self.own_rows]

    @property
    def blocks(self) -> list[Array]:
        """Once there are whole factors they are the model, so that changes to them count."""
        if "factors" not in vars(self):
            return self.own_rows
        mine = (slice(*bounds[self.world.process :][:2]) for bounds in self.bounds)
        return [np.asarray(f[rows], np.float64) for f, rows in zip(self.factors, mine, strict=True)]

    def gathered(self) -> "CPModel":
        """This model, after which one process alone may use `factors` and `labels`."""
        _ = self.factors, self.labels
        return self

    def spread(self, mode: int) -> RowBlocks:
        """A factor, as the processes hold it."""
        return RowBlocks(self.world, self.bounds[mode], self.blocks[mode])

    def fingerprint(self) -> str:
        factors = {str(mode): self.spread(mode) for mode in range(self.modes.order)}
        return State({"weights": self.weights}, factors).checksum()

    def gram(self, mode: int) -> Array:
        return self.world.sum(self.blocks[mode].T @ self.blocks[mode])

    def column_norms(self, mode: int, power: int) -> Array:
        block = self.blocks[mode]
        sums = np.abs(block).sum(axis=0) if power == 1 else np.einsum("ir,ir->r", block, block)
        return self.world.sum(sums) ** (1 / power)

    def sizes(self, power: int) -> Array:
        """The norm of each component as a tensor."""
        norms = [self.column_norms(mode, power) for mode in range(self.modes.order)]
        return np.abs(self.weights) * np.prod(norms, axis=0)

    def is_nonnegative(self) -> bool:
        least = min(float(array.min(initial=0)) for array in (self.weights, *self.blocks))
        return bool(self.world.min(least) >= 0)

    def evaluator(self, indices: Array) -> Callable[[], Iterator[tuple[slice, Array]]]:
        """Fetch the rows that this process's cells (entries × order) need. The result yields the
        model's values a stretch of cells at a time, with no more communication."""
        width, tables, numberings = padded_width(self.rank, float), [], []
        for mode, size in enumerate(self.shape):
            ids, _ = distinct(indices, mode, size)
            table = aligned_zeros((len(ids), width), float)
            table[:, : self.rank] = self.spread(mode).rows(ids)
            tables.append(table)
            numberings.append(Numbering(ids, size))
        tables[0][:, : self.rank] *= self.weights

        def stretches() -> Iterator[tuple[slice, Array]]:
            for piece in chunks(0, len(indices), 1 << 16):
                local = np.empty(indices[piece].shape, np.uint32)
                for mode, numbering in enumerate(numberings):
                    numbering.renumber(indices[piece], mode, local, mode)
                values = np.empty(len(local))
                cell_values(width)(local, values, *tables)
                yield piece, values

        return stretches

    def at(self, indices: Array) -> Array:
        """The model's value at each of this process's cells."""
        return np.concatenate([np.empty(0), *(values for _, values in self.evaluator(indices)())])

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as HDF5."""
        self.write(Output(self.world, path, MODEL_SUFFIXES, overwrite, self.files))

    def write(self, output: Output) -> None:
        datasets: dict[str, Array | hdf5_writer.Spread] = {"weights": self.weights}
        for mode in range(self.modes.order):
            datasets[f"factors/{mode}"] = hdf5_writer.Spread.of(self.spread(mode))
        datasets.update({f"history/{name}": values for name, values in self.history.items()})
        hdf5_writer.write(output, "cp", self.modes, datasets, self.summary)

    def to_pyttb(self) -> Any:
        import pyttb

        return pyttb.ktensor([np.asfortranarray(f) for f in self.factors], self.weights.copy())

    def to_tensorly(self) -> Any:
        from tensorly.cp_tensor import CPTensor

        return CPTensor((self.weights.copy(), [factor.copy() for factor in self.factors]))

    def to_pandas(self) -> dict[str, Any]:
        """A table for each mode, with a row for each label and a column for each component."""
        import pandas as pd

        return {
            self.modes.name(mode): pd.DataFrame(
                factor, self.labels.get(mode), copy=True
            ).rename_axis(index=self.modes.name(mode), columns="component")
            for mode, factor in enumerate(self.factors)
        }


def dense_box(weights: Array, factors: Sequence[Array], box: Box) -> Array:
    """A box of the model with these whole factors."""
    sides = [factor[side] for factor, side in zip(factors, box, strict=True)]
    shape = [len(side) for side in sides]

    def khatri_rao(start: Array, matrices: Sequence[Array]) -> Array:
        for matrix in matrices:
            start = (start[:, None, :] * matrix).reshape(-1, len(weights))
        return start

    # Two halves of about one size keep both products small.
    half = min(range(1, len(sides)), key=lambda k: np.prod(shape[:k]) + np.prod(shape[k:]))
    left = khatri_rao(weights[None], sides[:half])
    return (left @ khatri_rao(sides[half], sides[half + 1 :]).T).reshape(shape)

"""`generate`: a synthetic tensor with a known truth."""

import math
from collections.abc import Sequence
from typing import Any

from hpctensor.api import checks
from hpctensor.arrays import Shape, describe_shape
from hpctensor.errors import InputError
from hpctensor.io.formats import MODEL_SUFFIXES, TENSOR_SUFFIXES
from hpctensor.io.modes import check_shape
from hpctensor.io.output import Output, PathLike
from hpctensor.planning.memory import reading_bytes
from hpctensor.runtime.memory import require_memory
from hpctensor.runtime.world import World
from hpctensor.synthetic.counts import draw_counts
from hpctensor.synthetic.noise import noisy_source
from hpctensor.synthetic.planted import count_model, gaussian_model
from hpctensor.tensors.base import Tensor
from hpctensor.tensors.coordinates import CoordinateTensor
from hpctensor.tensors.dense import DenseTensor

MAX_DENSE_CELLS = 2**48


def generate(
    shape: Sequence[int],
    rank: int | Sequence[int],
    *,
    model: str = "cp",
    nonzeros: int | None = None,
    noise: float = 0.0,
    skew: float | None = None,
    seed: int | None = None,
    output: PathLike | None = None,
    truth: PathLike | None = None,
    overwrite: bool = False,
    comm: Any = None,
) -> Tensor:
    """With `nonzeros`, sparse counts drawn from a skewed model; else a dense model plus noise."""
    world, sizes = World.of(comm), check_shape(checks.wholes("--shape", shape), "--shape")
    checks.one_of("--model", model, ["cp", "tucker"])
    ranks, noise = _ranks(rank, sizes, model), checks.nonnegative("--noise", noise)
    seed = checks.seed_or_fresh(world, seed)
    _check_size(world, sizes, ranks, model, nonzeros)
    if nonzeros is None and skew is not None:
        raise InputError("--skew shapes sparse counts, so it needs --nonzeros")
    if nonzeros is not None and noise >= 1:
        raise InputError("with --nonzeros, --noise is the share of stray events: keep it under 1")
    tensor_file = None if output is None else Output(world, output, TENSOR_SUFFIXES, overwrite)
    truth_file = None if truth is None else Output(world, truth, MODEL_SUFFIXES, overwrite)
    if tensor_file and truth_file and tensor_file.path == truth_file.path:
        raise InputError("-o and --truth name the same file. Choose two")

    tensor: Tensor
    if nonzeros is None:
        if tensor_file:
            tensor_file.require_space(8 * math.prod(sizes))
        planted = gaussian_model(seed, sizes, ranks, model == "cp")
        tensor = DenseTensor(world, noisy_source(world, planted, noise, seed))
    else:
        skew = 1.0 if skew is None else checks.nonnegative("--skew", skew)
        planted = count_model(seed, sizes, ranks, model == "cp", skew)
        entries, events = draw_counts(world, planted, nonzeros, noise, seed)
        planted.core *= events * (1 - noise)
        tensor = CoordinateTensor(world, entries)
    if tensor_file:
        tensor.write(tensor_file, {"seed": seed})
    if truth_file:
        planted.write(truth_file, {"seed": seed, "loss": "poisson" if nonzeros else "gaussian"})
    return tensor


def _ranks(rank: int | Sequence[int], shape: Shape, model: str) -> Shape:
    ranks = checks.wholes("--rank", rank, checks.MAX_RANK)
    if len(ranks) not in ((1,) if model == "cp" else (1, len(shape))):
        raise InputError("--rank takes one value, or with --model tucker one for each mode")
    ranks *= len(shape) // len(ranks)
    if model == "tucker" and any(r > size for r, size in zip(ranks, shape, strict=True)):
        raise InputError(f"a Tucker rank cannot exceed its size in {describe_shape(shape)}")
    return ranks


def _check_size(world: World, shape: Shape, ranks: Shape, model: str, nonzeros: int | None) -> None:
    cells = math.prod(shape)
    if nonzeros is None and cells > MAX_DENSE_CELLS:
        raise InputError(f"{describe_shape(shape)} is too large to be dense. Give --nonzeros")
    entries = 0 if nonzeros is None else checks.whole("--nonzeros", nonzeros, most=cells)
    numbers = sum(size * rank for size, rank in zip(shape, ranks, strict=True))
    numbers += math.prod(ranks) if model == "tucker" else 0
    require_memory(
        world,
        f"planting {describe_shape(shape)}",
        lambda processes: 24 * numbers + 2 * reading_bytes(len(shape), shape, entries, processes),
    )

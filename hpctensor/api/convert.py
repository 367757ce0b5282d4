"""`convert`: write a tensor in another format."""

from collections.abc import Sequence
from typing import Any

from hpctensor.api.inputs import Inputs
from hpctensor.io.formats import TENSOR_SUFFIXES
from hpctensor.io.output import Output, PathLike
from hpctensor.tensors.base import Tensor


def convert(
    source: Any,
    output: PathLike,
    *,
    overwrite: bool = False,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    comm: Any = None,
) -> Tensor:
    """Write `source` in the format that the output's suffix names, and return it."""
    inputs = Inputs(source, comm=comm, shape=shape, index_base=index_base)
    destination = Output(inputs.world, output, TENSOR_SUFFIXES, overwrite, inputs.files)
    tensor = inputs.tensor(source)
    tensor.write(destination)
    return tensor

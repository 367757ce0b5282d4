"""`info`: what a file holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpctensor.analysis.statistics import describe_tensor
from hpctensor.api.inputs import Inputs
from hpctensor.io import hdf5
from hpctensor.io.checkpoint import read_record
from hpctensor.io.modes import Modes


def info(
    source: Any,
    *,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    comm: Any = None,
) -> dict[str, Any]:
    """The kind, shape and statistics of a tensor, or the rank and summary of a model."""
    inputs = Inputs(source, comm=comm, shape=shape, index_base=index_base)
    if inputs.kind(source) == "checkpoint":
        settings = read_record(inputs.world, Path(source))["settings"]
        return {"kind": "checkpoint", **{name.lstrip("-"): v for name, v in settings.items()}}
    if not inputs.is_model(source):
        tensor = inputs.tensor(source)
        return _outline(tensor.kind, tensor.modes) | describe_tensor(tensor)
    if inputs.kind(source) == "tucker":
        modes, details = (
            hdf5.read_modes(inputs.world, Path(source)),
            {"rank": list(hdf5.core_shape(Path(source)))},
        )
        outline = _outline("tucker", modes) | details
    else:
        model = inputs.model(source)
        modes, fitted = model.modes, {"rank": model.rank, "weights": model.weights.tolist()}
        outline = _outline("cp", modes)
        outline |= model.summary | outline | fitted
    inputs.options.require_none(modes.shape, "the model")
    return outline


def _outline(kind: str, modes: Modes) -> dict[str, Any]:
    return {
        "kind": kind,
        "shape": list(modes.shape),
        "mode_names": modes.names and list(modes.names),
        "labelled_modes": sorted(modes.labels),
    }

"""MPI-parallel tensor decomposition. Each command is a function here, imported on first use."""

import importlib
from typing import Any

from hpctensor.errors import HpctensorError, InputError, Stopped
from hpctensor.version import __version__

_COMMANDS = (
    "convert",
    "cp",
    "doctor",
    "explain",
    "generate",
    "info",
    "ingest",
    "plan",
    "predict",
    "score",
)
_HOMES = {
    **{name: f"api.{name}" for name in _COMMANDS},
    "load": "api.inputs",
    "CPModel": "models.cp",
    "Tensor": "tensors.base",
}
__all__ = ["HpctensorError", "InputError", "Stopped", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpctensor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hpctensor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

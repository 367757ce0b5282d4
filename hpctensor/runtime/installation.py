"""Which MPI library this process loaded, and which launchers it has."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hpctensor.runtime.launch import LAUNCHERS, can_switch_to_open_mpi, start_mpi

OPEN_MPI, MPICH = "Open MPI", "MPICH"
LAUNCHER_NAMES = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpiexec",
    "PMI_SIZE": "a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)",
    "SLURM_STEP_NUM_TASKS": "srun",
}
# What each family's `mpiexec --version` says. Intel MPI and MVAPICH descend from MPICH.
VERSION_WORDS = {OPEN_MPI: r"Open ?MPI|OpenRTE", MPICH: r"HYDRA|Intel\(R\) MPI"}


def library() -> dict[str, Any]:
    """`bundled` says that it is the one that the `mpich` extra installs."""
    name, version = start_mpi().get_vendor()
    maps = Path("/proc/self/maps")
    mapped = maps.read_text(errors="replace") if maps.exists() else ""
    found = re.search(r" (/.*/libmpi(?:ch|_\w+)?\.so[.\d]*)$", mapped, re.MULTILINE)
    return {
        "name": name,
        "version": ".".join(map(str, version)),
        "path": found and found[1],
        "bundled": bool(found and Path(found[1]) in _files_of("mpich")),
    }


def _files_of(distribution: str) -> list[Path]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files(distribution) or []
        return [Path(file.locate()).resolve() for file in files if "libmpi" in file.name]
    return []


def launcher() -> str | None:
    """What started this process, if a launcher did."""
    return next(
        (LAUNCHER_NAMES.get(size, size) for size, _ in LAUNCHERS if size in os.environ), None
    )


def mpiexec_on_path(loaded: str) -> dict[str, Any] | None:
    """Its path and family, and whether jobs that it starts would work, given the library that a
    process loads when alone. `matches` is None for an unknown family."""
    path = shutil.which("mpiexec")
    if path is None:
        return None
    said = ""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=10,
        ).stdout
    family = next((name for name, words in VERSION_WORDS.items() if re.search(words, said)), None)
    if family == OPEN_MPI:
        matches = loaded == OPEN_MPI or can_switch_to_open_mpi()
    else:
        matches = loaded != OPEN_MPI
    return {"path": path, "family": family, "matches": matches if family else None}

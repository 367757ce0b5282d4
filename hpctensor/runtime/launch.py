"""Starting MPI under whichever launcher started this process. Imports nothing heavy."""

import contextlib
import ctypes
import functools
import os
import sys
import warnings
from typing import Any

from hpctensor.errors import HpctensorError, InputError

# In order of trust: inside a batch job, mpiexec starts its daemons as a step of one task a node.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
OPEN_MPI_LIBRARY = "libmpi.so.40"


class Launch:
    """Set by the command line."""

    command = "Python API"  # recorded in output files
    started: float | None = None  # by `time.monotonic`; time limits count from here


def launched_as() -> tuple[int, int]:
    """This process's number and the count of processes, according to the launcher."""
    for size, process in LAUNCHERS:
        if size in os.environ:
            return int(os.environ.get(process, 0)), int(os.environ[size])
    return 0, 1


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def can_switch_to_open_mpi() -> bool:
    """Whether the site has Open MPI, and the user has named no library."""
    with contextlib.suppress(OSError):
        return not {"MPI4PY_LIBMPI", "MPI4PY_MPIABI"} & set(os.environ) and bool(
            ctypes.CDLL(OPEN_MPI_LIBRARY)
        )
    return False


def _abort_if_uncaught() -> None:
    """A script that dies on one process would leave the others waiting for ever."""
    from mpi4py.run import set_abort_status

    earlier = sys.excepthook

    def hook(*details: Any) -> None:
        earlier(*details)
        set_abort_status(1)

    sys.excepthook = hook


@functools.cache
def start_mpi() -> Any:
    """The `mpi4py.MPI` module, once it is known to agree with the launcher."""
    # A wheel's MPICH cannot join a job that Open MPI or PMIx started.
    if {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK"} & set(os.environ) and can_switch_to_open_mpi():
        os.environ["MPI4PY_LIBMPI"] = OPEN_MPI_LIBRARY
    if int(os.environ.get("MPI_LOCALNRANKS", 1)) > (os.cpu_count() or 1):
        # MPICH spins while it waits, which starves the process that it is waiting for.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise HpctensorError(
            "no MPI library could be loaded. Load your site's MPI module, or run "
            f"`pip install mpich` in this environment ({str(error).splitlines()[0]})"
        ) from error
    expected, joined = launched_as()[1], MPI.COMM_WORLD.size
    if joined == 1 and expected > 1:
        raise InputError(
            f"the launcher started {expected} processes, but each is alone under "
            f"{MPI.get_vendor()[0]}. Use that library's own mpiexec, or srun --mpi=pmi2 (MPICH) "
            "or --mpi=pmix (Open MPI), or name the launcher's library in MPI4PY_LIBMPI"
        )
    if joined > 1:
        _abort_if_uncaught()
    return MPI

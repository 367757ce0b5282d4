"""Whether a person is watching this job's stderr."""

import contextlib
import os
import sys
from pathlib import Path

LAUNCHER_NAMES = ("mpiexec", "mpirun", "hydra_pmi_proxy", "orterun", "prterun")


def stderr_is_terminal() -> bool:
    """A launcher puts a pipe in between, so on Linux its own stderr is looked at."""
    if sys.stderr.isatty():
        return True
    process, stderr = Path("/proc", str(os.getppid())), ""
    with contextlib.suppress(OSError):
        while (process / "comm").read_text().startswith(LAUNCHER_NAMES):
            stderr = os.readlink(process / "fd" / "2")
            process = Path("/proc", (process / "stat").read_text().rpartition(")")[2].split()[1])
    return stderr.startswith(("/dev/pts/", "/dev/tty"))

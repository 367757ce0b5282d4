"""Running the installed command, alone or under mpiexec."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
MPIEXEC = shutil.which("mpiexec", path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
# Open MPI refuses root, and more processes than cores, unless told.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# Taken before MPI starts in this process, which may add settings that a child must not inherit.
ENVIRONMENT = {**os.environ, **OPEN_MPI_SETTINGS}


def python(*args, processes=1, env=None, launcher=MPIEXEC, timeout=120, **options):
    prefix = [launcher, "-n", str(processes)] if processes > 1 else []
    with subprocess.Popen(
        [*prefix, sys.executable, *map(str, args)],
        env={**ENVIRONMENT, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    ) as job:
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, this lets the launcher end its processes
            raise
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def run(*args, status=0, **options):
    done = python("-m", "hpctensor", *args, **options)
    assert done.returncode == status, done.stderr
    return done


def run_json(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


def refusal(*args, **options):
    """The one message of a command that must exit with status 2."""
    done = run(*args, status=2, **options)
    assert done.stderr.count("Error:") == 1 and "Traceback" not in done.stderr, done.stderr
    assert not done.stdout
    return done.stderr

"""Killing a fit at a seeded moment, and resuming it on another count of processes."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from launching import ENVIRONMENT, MPIEXEC, run


def start(args, processes, **options):
    command = [MPIEXEC, "-n", str(processes), sys.executable, "-m", "hpctensor", *map(str, args)]
    return subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.DEVNULL, **options)


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                found += [*descendants(child), child]
    return found


def wait_for(condition, job):
    while job.poll() is None and not condition():
        time.sleep(0.0005)


def read_model(path):
    with h5py.File(path) as file:
        weights = file["weights"][:]
        return np.concatenate(
            [weights / weights[0], *(np.ravel(f) for f in file["factors"].values())]
        )


def killed_and_resumed(fit, folder, seed, seconds):
    """Returns the final model, and what the job was doing when it died.

    A third of the kills come at a random time within `seconds` of the first save, a third while
    a checkpoint is being written, and a third while the model is.
    """
    rng, model, checkpoint = random.Random(seed), folder / "model.h5", folder / "checkpoint.h5"
    args = *fit, "-o", model, "--checkpoint", checkpoint, "--checkpoint-every", 0, "--resume", "-q"
    before, after = rng.sample([1, 2, 3, 4], 2)
    job = start(args, before, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def writing(name):
        return any(draft.name.startswith(f".{name}") for draft in folder.iterdir())

    wait_for(checkpoint.exists, job)
    processes = descendants(job.pid)
    if seed % 3 < 2:
        time.sleep(rng.random() * seconds)
    if seed % 3:
        wait_for(lambda: writing("checkpoint" if seed % 3 == 1 else "model"), job)
        time.sleep(rng.random() * 0.003)
    if job.poll() is None:
        for pid in [*processes, job.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    job.wait()
    states = {
        "model": writing("model"),
        "checkpoint": writing("checkpoint"),
        "done": model.exists(),
    }
    early = read_model(model) if model.exists() else None
    # Resuming verifies the checkpoint's checksum, so a torn one would fail here.
    run(*args, processes=after)
    assert early is None or np.allclose(early, read_model(model), rtol=0, atol=1e-8)
    assert sorted(folder.iterdir()) == [checkpoint, model]
    return read_model(model), next((name for name, holds in states.items() if holds), "solving")

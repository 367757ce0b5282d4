"""`cp`: fit a CP model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpctensor.api import checks
from hpctensor.api.cp_job import CPJob
from hpctensor.api.inputs import Inputs
from hpctensor.errors import InputError
from hpctensor.io.formats import MODEL_SUFFIXES
from hpctensor.io.output import PathLike
from hpctensor.models.cp import CPModel
from hpctensor.models.losses import check_data, check_model
from hpctensor.runtime.clock import Clock
from hpctensor.runtime.memory import peak_bytes
from hpctensor.runtime.threads import kernel_threads
from hpctensor.solvers.cp.state import Settings
from hpctensor.solvers.driver import Driver, Outcome, Progress
from hpctensor.tensors.sparse import SparseTensor

PHASES = ("read", "setup", "solve", "communicate", "score", "write")


def cp(
    tensor: Any,
    rank: int,
    *,
    loss: str | None = None,
    method: str | None = None,
    inner_iters: int | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    seed: int | None = None,
    max_iters: int = 1000,
    tol: float = 1e-4,
    init: Any = None,
    starts: int = 1,
    dtype: Any = "float64",
    threads: int | None = None,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    gather: bool = True,
    comm: Any = None,
) -> CPModel:
    """Fit `rank` components to a tensor. The model's `summary` is what `--json` prints.

    `progress` is called on process 0 after each iteration. With `gather` off, the factors stay
    spread over the processes until all of them ask for `factors`.
    """
    inputs = Inputs(tensor, init, comm=comm, shape=shape, index_base=index_base, threads=threads)
    world, clock = inputs.world, Clock()
    job = CPJob.checked(rank, loss, method, inner_iters, dtype)
    limits = checks.whole("--max-iters", max_iters), checks.nonnegative("--tol", tol)
    driver = Driver(world, clock, *limits, checks.whole("--starts", starts), progress)
    if init is not None and starts > 1:
        raise InputError("--init gives one start, so it cannot be combined with --starts")
    settings = Settings(checks.seed_or_fresh(world, seed), driver.tol, job.inner_iters, None)
    destination = inputs.output(output, MODEL_SUFFIXES, overwrite)

    with clock.phase("read"):
        inputs.admit_job = functools.partial(job.admit, world, gather)
        start = None if init is None else inputs.model(init)
        if start and start.rank != job.rank:
            raise InputError(f"{start.origin} has rank {start.rank}. Give --rank {start.rank}")
        data = inputs.coordinates(tensor)
    with kernel_threads(inputs.threads):
        with clock.phase("setup"):
            check_data(data, job.solver.loss)
            if start:
                _check_start(start, data, job.solver.loss)
            job.admit(world, gather, data.shape, data.count)
            arranged = SparseTensor(data, job.arrange(data.shape, data.count), inputs.threads)
        settings = dataclasses.replace(settings, init=start)
        outcome = driver.run(functools.partial(job.solver, data, arranged, settings))

    model: CPModel = outcome.model
    model.history, model.files = outcome.history, data.files
    model.summary = {
        "method": job.method,
        "loss": job.solver.loss,
        "rank": job.rank,
        "seed": settings.seed,
        "dtype": job.dtype.name,
        "shape": list(data.shape),
        "nonzeros": data.count,
        "duplicates": data.duplicates,
        "mode_order": arranged.mode_order,
        "threads": inputs.threads,
    }
    del arranged
    model.summary |= _run_summary(driver, outcome)
    if destination:
        with clock.phase("write"):
            model.write(destination)
        model.summary |= _run_summary(driver, outcome)
    return model.gathered() if gather else model


def _check_start(start: CPModel, data: Any, loss: str) -> None:
    start.modes.require_same(data.modes, start.origin, data.origin)
    check_model(start, loss)
    if not all(start.column_norms(mode, 1).any() for mode in range(len(start.shape))):
        raise InputError(f"{start.origin} has a factor of zeros. Start from another model")


def _run_summary(driver: Driver, outcome: Outcome) -> dict[str, Any]:
    world, seconds = driver.world, driver.clock.seconds
    slowest = world.max(np.array([seconds[phase] for phase in PHASES]))
    computing = seconds["solve"] - seconds["communicate"]
    return {
        "iterations": len(outcome.history["seconds"]),
        "converged": outcome.converged,
        **outcome.quality,
        "starts": driver.starts,
        "best_start": outcome.start,
        "processes": world.size,
        "peak_memory_bytes": world.max(peak_bytes()),
        "bytes_per_iteration": world.sum(driver.bytes_sent) // driver.iterations,
        "seconds": dict(zip(PHASES, slowest.tolist(), strict=True)),
        "compute_seconds": {"least": world.min(computing), "most": world.max(computing)},
    }

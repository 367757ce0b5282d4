"""`cp`: fit a CP model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hpctensor.api.cp_job import CPJob
from hpctensor.api.fitting import FitOptions, Fitting
from hpctensor.api.inputs import Inputs
from hpctensor.arrays import describe_shape
from hpctensor.errors import InputError
from hpctensor.io.output import PathLike
from hpctensor.models.cp import CPModel
from hpctensor.models.losses import check_data, check_model
from hpctensor.solvers.cp.state import Settings
from hpctensor.solvers.driver import Progress
from hpctensor.tensors.coordinates import CoordinateTensor
from hpctensor.tensors.sparse import SparseTensor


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
    checkpoint: PathLike | None = None,
    checkpoint_every: float | None = None,
    resume: bool = False,
    time_limit: float | str | None = None,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    gather: bool = True,
    comm: Any = None,
) -> CPModel:
    """Fit `rank` components to a tensor. The model's `summary` is what `--json` prints.

    `progress` is called on process 0 after each iteration. With `gather` off, the factors stay
    spread over the processes until all of them ask for `factors`. With a `checkpoint`, a signal
    or the `time_limit` raises `Stopped`.
    """
    inputs = Inputs(tensor, init, comm=comm, shape=shape, index_base=index_base, threads=threads)
    job = CPJob.checked(rank, loss, method, inner_iters, dtype)
    if init is not None and starts != 1:
        raise InputError("--init gives one start, so it cannot be combined with --starts")
    limits = seed, max_iters, tol, starts, checkpoint, checkpoint_every, resume, time_limit
    fitting = Fitting(inputs, FitOptions(output, overwrite, *limits, progress), job.settings())
    with fitting.running():
        model = _fit(fitting, job, tensor, init, gather)
    return model.gathered() if gather else model


def _fit(fitting: Fitting, job: CPJob, tensor: Any, init: Any, gather: bool) -> CPModel:
    inputs, clock, loss = fitting.inputs, fitting.clock, job.solver.loss
    inputs.admit_job = admit = functools.partial(job.admit, inputs.world, gather)
    with clock.phase("read"):
        start = None if init is None else inputs.model(init)
        if start and start.rank != job.rank:
            raise InputError(f"{start.origin} has rank {start.rank}. Give --rank {start.rank}")
        data = inputs.coordinates(tensor)
    with clock.phase("setup"):
        check_data(data, loss)
        if start:
            _check_start(start, data, loss)
        admit(data.shape, data.count)
    fitting.expect(data.modes, 8 * job.rank * sum(data.shape), lambda: _identity(data, start))
    with clock.phase("setup"):
        arranged = SparseTensor(data, job.arrange(data.shape, data.count), inputs.threads)
        solver = job.solver(
            data, arranged, Settings(fitting.seed, fitting.tol, job.inner_iters, start)
        )
    summary = {
        "method": job.method,
        "loss": loss,
        "rank": job.rank,
        "dtype": job.dtype.name,
        "shape": list(data.shape),
        "nonzeros": int(data.sum_of(lambda values: values != 0)),
        "duplicates": data.duplicates,
        "mode_order": arranged.mode_order,
    }
    model: CPModel = fitting.solve(solver, summary)
    model.files = data.files
    return model


def _check_start(start: CPModel, data: CoordinateTensor, loss: str) -> None:
    start.modes.require_same(data.modes, start.origin, data.origin)
    check_model(start, loss)
    if not all(start.column_norms(mode, 1).any() for mode in range(len(start.shape))):
        raise InputError(f"{start.origin} has a factor of zeros. Start from another model")


def _identity(data: CoordinateTensor, start: CPModel | None) -> dict[str, Any]:
    return {
        "shape": describe_shape(data.shape),
        "nonzeros": data.count,
        "data fingerprint": data.fingerprint(),
        "--init": start.fingerprint() if start else "none",
    }

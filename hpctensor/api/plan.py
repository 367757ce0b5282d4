"""`plan`: how a fit would be spread over processes."""

from collections.abc import Sequence
from typing import Any

from hpctensor.api import checks
from hpctensor.api.cp_job import CPJob
from hpctensor.api.inputs import Inputs
from hpctensor.errors import InputError
from hpctensor.kernels.machine import padded_width
from hpctensor.planning.memory import fit_bytes
from hpctensor.planning.traffic import imbalance, simulate
from hpctensor.runtime.memory import BASE_BYTES, MAX_PROCESSES


def plan(
    tensor: Any,
    processes: int,
    rank: int,
    *,
    loss: str | None = None,
    method: str | None = None,
    inner_iters: int | None = None,
    dtype: Any = "float64",
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    comm: Any = None,
) -> dict[str, Any]:
    """The balance, traffic and memory of `cp` on that many processes, without running it."""
    inputs = Inputs(tensor, comm=comm, shape=shape, index_base=index_base)
    job = CPJob.checked(rank, loss, method, inner_iters, dtype)
    processes = checks.whole("--processes", processes, most=MAX_PROCESSES)
    data = inputs.coordinates(tensor)
    if max(data.shape) * processes >= 2**63:
        raise InputError(f"no machine holds a factor of {max(data.shape)} rows. Renumber the mode")
    arrangement = job.arrange(data.shape, data.count)
    reductions = job.solver.reductions(padded_width(job.rank, job.dtype), job.inner_iters)
    traffic = simulate(data, arrangement, reductions, processes)
    rows_held = [int(rows.max()) for rows in traffic.rows_held]
    memory = fit_bytes(data.shape, data.count, job.solver, arrangement, processes, rows_held)
    return {
        "method": job.method,
        "rank": job.rank,
        "processes": processes,
        "mode_order": arrangement.mode_order,
        "groups": [sorted(group) for group in arrangement.groups],
        "imbalance": max(imbalance(cut.costs) for cut in traffic.cuts),
        "nonzero_imbalance": max(imbalance(cut.entries) for cut in traffic.cuts),
        "received_imbalance": imbalance(traffic.received),
        "shared_rows": sum(len(cut.shared) for cut in traffic.cuts),
        "bytes_per_iteration": int(traffic.received.sum()),
        "memory_bytes_per_process": int(BASE_BYTES + memory),
    }

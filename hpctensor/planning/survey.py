"""The facts that `doctor` judges: MPI, what each node offers, and a trial all-reduce."""

import collections
import contextlib
import json
import os
import platform
import re
import statistics
import tempfile
import time
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from hpctensor.kernels.cache import cache_folder, usable_folder
from hpctensor.kernels.machine import FEATURES, IS_X86
from hpctensor.runtime import installation
from hpctensor.runtime.cgroups import cpu_quota
from hpctensor.runtime.launch import usable_cores
from hpctensor.runtime.memory import bytes_per_process
from hpctensor.runtime.threads import default_threads
from hpctensor.runtime.world import World
from hpctensor.version import __version__

Facts = dict[str, Any]

VECTOR_FEATURES = ("avx2", "fma", "avx512f") if IS_X86 else ("neon", "sve")
NAMED_HOSTS = 3  # of each group of like nodes
REDUCTIONS = 21


def survey(world: World) -> Facts:
    """The same facts on every process. Collective."""
    threads, groups = default_threads(world), _node_groups(world)
    return {
        "mpi": world.broadcast(_mpi(world) if world.is_root else None),
        "processes": world.size,
        "nodes": sum(group["nodes"] for group in groups),
        "threads": threads,
        "node_groups": groups,
        "allreduce": _try_allreduce(world),
    }


def _mpi(world: World) -> Facts:
    library, launcher = installation.library(), installation.launcher()
    # A launcher that has just worked needs no check. A step of one task may be a user's shell.
    untried = world.size == 1 and launcher in (None, "srun")
    mpiexec = installation.mpiexec_on_path(library["name"]) if untried else None
    return {"library": library, "launcher": launcher, "mpiexec": mpiexec}


def _node_groups(world: World) -> list[Facts]:
    """Nodes that are alike, the largest group first."""
    node = world.node
    facts = _binding(node) | {
        # Rounded, since like nodes differ by a few pages.
        "memory_bytes_per_process": int(float(f"{bytes_per_process(node):.3g}")),
        "versions": sorted(set(node.gather(__version__))),
    }
    mine = (platform.node(), json.dumps(facts | _software())) if node.is_root else None
    hosts = collections.defaultdict(list)
    for host, described in filter(None, world.gather(mine)):
        hosts[described].append(host)
    return [
        {"nodes": len(names), "hosts": names[:NAMED_HOSTS], **json.loads(described)}
        for described, names in sorted(hosts.items(), key=lambda group: -len(group[1]))
    ]


def _binding(node: World) -> Facts:
    """`cores` are those that the job may use, and `bound_cores` those that it is bound to."""
    bindings = node.gather(usable_cores())
    bound = set().union(*bindings)
    limits = [len(set().union(*node.gather(_cores_if_unbound()))), cpu_quota()]
    if os.environ.get("SLURM_CPUS_ON_NODE", "").isdigit():
        limits.append(int(os.environ["SLURM_CPUS_ON_NODE"]))
    mine = bindings[node.process]
    confined = sum(cores <= mine for cores in bindings)
    return {
        "processes": node.size,
        "cores": max(1, int(min(limits))),
        "bound_cores": len(bound),
        "cores_per_process": min(map(len, bindings)),
        "crowded_processes": node.sum(int(confined > len(mine))),
    }


def _cores_if_unbound() -> set[int]:
    """Asked for every core, Linux grants those of the job's cpuset."""
    before = usable_cores()
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
        granted = usable_cores()
        os.sched_setaffinity(0, before)
        return granted
    return before


def _software() -> Facts:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        "blas": sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools}),
        "cpu": platform.machine(),
        "cpu_features": [name for name in VECTOR_FEATURES if f"+{name}" in FEATURES.split(",")],
        "cache": kernel_cache(),
    }


def kernel_cache() -> Facts:
    """A cache that is `usable` but not `writable` still serves the kernels that it holds."""
    facts = {"path": str(cache_folder()), "usable": False, "writable": False, "kernels": 0}
    try:
        folder = usable_folder()
        kernels = sum(bool(re.fullmatch("[0-9a-f]+", name)) for name in os.listdir(folder))
        facts |= {"usable": True, "kernels": kernels}
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"0")
    except OSError as error:
        return facts | {"error": error.strerror or str(error)}
    return facts | {"writable": True, "error": None}


def _try_allreduce(world: World) -> Facts:
    """Libraries reduce long and short arrays differently, so one checks and the other times."""
    terms = np.arange(1.0, 1 << 14)
    expected = terms * (world.size * (world.size + 1) // 2)
    correct = np.array_equal(world.sum(terms * (world.process + 1)), expected)
    seconds = []
    for _ in range(REDUCTIONS):
        one, started = np.ones(1), time.perf_counter()
        world.sum(one)
        seconds.append(time.perf_counter() - started)
        correct &= bool(one[0] == world.size)
    # Gathered, since the reductions are what is in doubt.
    verdicts, medians = zip(*world.gather((correct, statistics.median(seconds))), strict=True)
    return {"correct": all(verdicts), "seconds": max(medians)}

"""What is wrong with a surveyed machine, and the remedies.

A `fault` would stop a job. `advice` is about speed.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hpctensor.planning.survey import NAMED_HOSTS, Facts
from hpctensor.runtime.memory import BASE_BYTES, describe_bytes

FAULT, ADVICE = "fault", "advice"
SLOW_ALLREDUCE = 1e-3  # seconds for one number: many times what Ethernet takes
CACHE_REMEDY = "Set HPCTENSOR_CACHE to a folder that you, and only you, can write to"


class Finding(NamedTuple):
    severity: str
    check: str
    problem: str
    remedy: str


def diagnose(facts: Facts) -> list[Facts]:
    """Faults first. A finding about nodes is given once, with their count and a few names."""
    found: dict[Finding, Facts] = {finding: {} for finding in (*_mpi(facts), *_job(facts))}
    for group in facts["node_groups"]:
        for finding in (*_binding(group, facts["threads"]), *_node(group)):
            where = found.setdefault(finding, {"nodes": 0, "hosts": []})
            where["nodes"] += group["nodes"]
            where["hosts"] = (where["hosts"] + group["hosts"])[:NAMED_HOSTS]
    findings = [finding._asdict() | where for finding, where in found.items()]
    return sorted(findings, key=lambda finding: finding["severity"] != FAULT)


def _mpi(facts: Facts) -> Iterator[Finding]:
    library, mpiexec = facts["mpi"]["library"], facts["mpi"]["mpiexec"]
    if mpiexec and mpiexec["matches"] is False:
        yield Finding(
            FAULT,
            "launcher",
            f"{mpiexec['path']} belongs to {mpiexec['family']}, and cannot start jobs that load "
            f"{library['name']}",
            f"Put the mpiexec of {library['name']} first on PATH, or name the library of "
            f"{mpiexec['family']} in MPI4PY_LIBMPI",
        )
    if library["bundled"] and facts["nodes"] > 1:
        yield Finding(
            ADVICE,
            "library",
            "this job spans nodes with the mpich extra's library, which hides any that your site "
            "has tuned for its network",
            "Run `pip uninstall mpich` and load the site's MPI module, or give the path of its "
            "library in MPI4PY_LIBMPI",
        )


def _job(facts: Facts) -> Iterator[Finding]:
    hosts = {v: group["hosts"][0] for group in facts["node_groups"] for v in group["versions"]}
    if len(hosts) > 1:
        listed = ", ".join(f"{version} on {host}" for version, host in hosts.items())
        yield Finding(
            FAULT,
            "versions",
            f"the processes run different versions of hpctensor: {listed}",
            "Start one installation on a shared file system, by its full path",
        )
    if not facts["allreduce"]["correct"]:
        yield Finding(
            FAULT,
            "allreduce",
            "an all-reduce gave a wrong sum",
            "Use another MPI library, the same on every node, and tell the site's administrators",
        )
    elif facts["allreduce"]["seconds"] > SLOW_ALLREDUCE:
        yield Finding(
            ADVICE,
            "allreduce",
            "an all-reduce of one number takes over a millisecond",
            "Give each process a core that nothing else uses, and use the site's MPI library",
        )


def _binding(node: Facts, threads: int) -> Iterator[Finding]:
    """At most one finding, since each of these would also cause the next."""
    processes, cores, bound = node["processes"], node["cores"], node["bound_cores"]
    if processes > cores:
        yield Finding(
            ADVICE,
            "oversubscribed",
            f"{processes} processes take turns on {cores} core(s)",
            f"Start at most {cores} a node, or ask for more cores",
        )
    elif node["crowded_processes"] or processes > bound:
        yield Finding(
            ADVICE,
            "shared_cores",
            f"processes are bound to the same cores, though the node's {cores} would do for all",
            "Bind them apart (mpiexec --bind-to core, srun --cpu-bind=cores), or not at all",
        )
    elif bound < cores:
        yield Finding(
            ADVICE,
            "idle_cores",
            f"a process is bound to {node['cores_per_process']} core(s), and {cores - bound} of "
            f"the node's {cores} are idle",
            "Start more processes, or widen the binding: mpiexec --bind-to none, or srun "
            f"--cpus-per-task={cores // processes}",
        )
    elif threads < cores // processes:
        yield Finding(
            ADVICE,
            "few_threads",
            f"each process runs {threads} thread(s), and has cores for {cores // processes}",
            "Raise or unset OMP_NUM_THREADS, raise --cpus-per-task, and load all nodes alike",
        )


def _node(node: Facts) -> Iterator[Finding]:
    if node["memory_bytes_per_process"] <= BASE_BYTES:
        yield Finding(
            FAULT,
            "memory",
            f"each process has {describe_bytes(node['memory_bytes_per_process'])} of memory, and "
            f"needs {describe_bytes(BASE_BYTES)} before it reads any data",
            "Ask for more memory (sbatch --mem, ulimit -v), or start fewer processes a node",
        )
    if not node["blas"]:
        yield Finding(
            ADVICE,
            "blas",
            "numpy uses no BLAS that threadpoolctl knows, so its threads cannot be limited",
            "Install numpy from PyPI or conda-forge, or limit that BLAS to one thread yourself",
        )
    if node["cpu"] == "x86_64" and "avx2" not in node["cpu_features"]:
        yield Finding(
            ADVICE,
            "cpu",
            "kernels are compiled without AVX2",
            "Unset NUMBA_CPU_NAME, NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX, or use newer nodes",
        )
    if not node["cache"]["writable"]:
        yield Finding(
            ADVICE,
            "cache",
            f"kernels cannot be saved ({node['cache']['error']}), so every run compiles those "
            "that it lacks",
            CACHE_REMEDY,
        )

"""How much memory a process has, and has used."""

import math
import os
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path

from hpctensor.errors import InputError
from hpctensor.runtime import cgroups
from hpctensor.runtime.world import World

BASE_BYTES = 200 << 20  # Python and the libraries
MAX_PROCESSES = 1 << 16


def describe_bytes(count: float) -> str:
    power = min(max(0, int(math.log10(max(count, 1))) // 3), 6)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB')[power]}"


def _status_bytes(field: str) -> int | None:
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rf"{field}:\s*(\d+) kB", status.read_text())
    return int(found[1]) << 10 if found else None


def peak_bytes() -> int:
    # On Linux, getrusage also counts what the parent held before exec.
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return _status_bytes("VmHWM") or (usage if sys.platform == "darwin" else usage << 10)


def bytes_per_process(world: World) -> int:
    """The least memory that any process can count on. Collective."""
    node = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_limit()]
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or (
        int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    )
    if megabytes:
        node.append(megabytes << 20)
    limit = min(node) / world.node.size
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        unused = (_status_bytes("VmSize") or 0) - (_status_bytes("VmRSS") or 0)
        limit = min(limit, address_space - unused)
    return world.min(int(limit))


def require_memory(world: World, job: str, need: Callable[[int], float]) -> None:
    """Refuse a job that cannot fit. `need(processes)` gives the bytes of each. Collective."""
    have = bytes_per_process(world)
    wanted = BASE_BYTES + need(world.size)
    if wanted <= have:
        return
    processes = world.size
    while processes <= MAX_PROCESSES and BASE_BYTES + need(processes) > have:
        processes += max(1, processes // 8)
    remedy = (
        f"Run it on {processes} processes with that much memory each"
        if processes <= MAX_PROCESSES
        else "More processes would not help: make the job smaller"
    )
    raise InputError(
        f"{job} needs about {describe_bytes(wanted)} of memory for each of {world.size} "
        f"process(es), and each has {describe_bytes(have)}. {remedy}"
    )

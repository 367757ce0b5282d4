"""Timing the links between this job's nodes."""

import time
from dataclasses import dataclass

import numpy as np

from hpctensor.runtime.world import World

LONG_ENOUGH = 0.25  # seconds; a shorter transfer shows buffers and bursts, not the link
LARGEST_TRANSFER = 1 << 27


@dataclass(frozen=True)
class Network:
    """By default, 100 Gbit/s."""

    bandwidth: float = 12.5e9  # bytes a second into a node, with as many going out
    latency: float = 5e-6  # seconds for a small message
    source: str = "assumed"


def measure_network(world: World) -> Network | None:
    """Each node's first process sends to the next node's. None on one node. Collective."""
    leaders = np.flatnonzero(world.gather(world.node.is_root))
    if len(leaders) == 1:
        return None

    def pass_round(size: int) -> float:
        sent, received = np.zeros(world.size, np.int64), np.zeros(world.size, np.int64)
        if world.node.is_root:
            place = int(np.searchsorted(leaders, world.process))
            sent[leaders[(place + 1) % len(leaders)]] = received[leaders[place - 1]] = size
        buffers = np.ones((2, sent.sum()), np.uint8)
        world.sum(0)
        started = time.perf_counter()
        world.swap(buffers[0], sent, buffers[1], received)
        return world.max(time.perf_counter() - started)

    latency, size = min(pass_round(8) for _ in range(15)), 1 << 18
    while min(pass_round(size), pass_round(size)) < LONG_ENOUGH and size < LARGEST_TRANSFER:
        size *= 2
    seconds = min(pass_round(size) for _ in range(3))
    return Network(size / seconds, latency, "measured")

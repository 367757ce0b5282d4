"""Sparse tensors: events drawn from a planted model until enough distinct cells have one."""

import numpy as np

from hpctensor.arrays import Array, chunks, index_type
from hpctensor.errors import InputError
from hpctensor.io.contents import Entries
from hpctensor.io.modes import Modes
from hpctensor.kernels.random import uniform
from hpctensor.runtime.world import World
from hpctensor.synthetic.planted import Planted
from hpctensor.tensors.sorting import Cells, choose_splitters, merged, route_sorted, sort_locally

EVENTS_PER_CELL = 50  # with LEAST_EVENTS, how long to try before giving up
LEAST_EVENTS = 20_000_000
LARGEST_BATCH = 1 << 20  # or the count of nonzeros, if that is more


class _Events:
    """An endless numbered list of cells. The share `noise` of them ignores the model."""

    def __init__(self, truth: Planted, noise: float, seed: int) -> None:
        self.truth, self.noise, self.seed = truth, noise, seed
        self.core_totals = np.cumsum(truth.core)
        # Each column sums to 1, so column r's running total goes from r to r + 1.
        self.totals = [np.cumsum(factor.T) for factor in truth.factors]

    def _draw(self, numbers: Array, out: Array) -> None:
        core, shape = self.truth.core, self.truth.shape
        chances = uniform((self.seed, "events"), numbers, len(shape) + 2)
        picked = np.minimum(np.searchsorted(self.core_totals, chances[:, -1]), core.size - 1)
        columns = np.unravel_index(picked, core.shape)
        stray = chances[:, -2] < self.noise
        for mode, size in enumerate(shape):
            column, chance = columns[mode % core.ndim], chances[:, mode]
            rows = np.searchsorted(self.totals[mode], column + chance) - column * size
            out[:, mode] = np.clip(np.where(stray, chance * size, rows), 0, size - 1)

    def counted(self, first: int, stop: int) -> Cells:
        shape = self.truth.shape
        indices = np.empty((stop - first, len(shape)), index_type(max(shape)))
        for piece in chunks(0, stop - first):
            self._draw(np.arange(first + piece.start, first + piece.stop), indices[piece])
        return sort_locally(indices, np.ones(len(indices)), shape)


def draw_counts(
    world: World, truth: Planted, nonzeros: int, noise: float, seed: int
) -> tuple[Entries, int]:
    """Exactly `nonzeros` sorted cells, and the count of events that filled them. Collective."""
    events, shape = _Events(truth, noise, seed), truth.shape
    cells, splitters = events.counted(0, 0), None
    drawn, filled, batch = 0, 0, nonzeros
    while filled < nonzeros:
        if drawn > max(EVENTS_PER_CELL * nonzeros, LEAST_EVENTS):
            raise InputError(
                f"{drawn} events filled only {filled} cells. Ask for fewer --nonzeros, a larger "
                "--shape or a lower --skew"
            )
        fresh = events.counted(*(drawn + bound for bound in world.share(batch)))
        if splitters is None:
            splitters = choose_splitters(world, fresh[0])
        trial = merged(cells, sort_locally(*route_sorted(world, *fresh, splitters), shape))
        gained = world.sum(len(trial[1])) - filled
        if filled + gained > nonzeros:
            batch //= 2
            continue
        cells, drawn, filled = trial, drawn + batch, filled + gained
        # New cells get rarer, so the last rate aims a little short.
        wanted = (nonzeros - filled) * batch // gained if gained else 2 * batch
        batch = min(wanted, max(nonzeros, LARGEST_BATCH))
    return Entries(Modes(shape), *cells, "the planted tensor"), drawn

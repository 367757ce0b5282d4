"""The equal cut: entries in row order, divided into parts of equal cost.

A row that straddles a cut is shared by the parts on both sides, so one heavy row, or a mode
shorter than the count of parts, balances as well as uniform data does.
"""

from dataclasses import dataclass

import numpy as np

from hpctensor.arrays import Array, even_bounds, offsets
from hpctensor.kernels.indices import deal
from hpctensor.runtime.numbering import add_counts
from hpctensor.runtime.world import World

LIGHT_ROW = 200  # a row under 1/200 of a part is not worth sharing


@dataclass(frozen=True)
class Cost:
    """What work costs, in whole units. Entries of rows longer than `long_row` may cost more."""

    entry: int
    row: int
    long_entry: int = 0
    long_row: int = 2**62

    def of_entry(self, counts: Array) -> Array:
        return np.where(counts > self.long_row, self.long_entry, self.entry)

    def of_rows(self, counts: Array) -> Array:
        return counts * self.of_entry(counts) + self.row

    def locate(self, counts: Array, goals: Array, share: int) -> tuple[Array, Array]:
        """The row, and the entry in it, at which the running cost reaches each goal."""
        starts = offsets(self.of_rows(counts))
        rows = np.searchsorted(starts, goals, "right") - 1
        into = np.maximum(goals - starts[rows] - self.row, 0) // self.of_entry(counts[rows])
        return rows, np.where((starts[rows + 1] - starts[rows]) * LIGHT_ROW < share, 0, into)


def home_histogram(world: World, size: int, rows: Array, counts: Array) -> tuple[Array, Array]:
    """The total counts of the non-empty rows in this process's even share. Collective."""
    homes = np.diff(np.searchsorted(rows, even_bounds(size, world.size)))
    return add_counts(*world.route(homes, rows, counts))


def _find_cuts(world: World, rows: Array, counts: Array, parts: int, cost: Cost) -> Array:
    """From the home histograms: each part's first row, the entries of that row that precede the
    part, and the part's cost and count of entries."""
    costs, entries = offsets(cost.of_rows(counts)), offsets(counts)
    totals = np.array([costs[-1], entries[-1]])
    cost_before, entries_before = world.sum_before(totals)
    whole = int(world.sum(totals)[0])
    goals = even_bounds(whole, parts)[:-1] - cost_before
    here = (goals >= 0) & (goals < costs[-1])
    at, into = cost.locate(counts, goals[here], whole // parts)
    spent = costs[at] + into * cost.of_entry(counts[at]) + cost.row * (into > 0)
    found = np.zeros((4, parts), np.int64)
    found[:, here] = rows[at], into, cost_before + spent, entries_before + entries[at] + into
    world.sum(found)
    found[2:] = np.diff(found[2:], append=totals[:, None])
    return found


class Cut:
    """A cut of the rows below `size`, given this process's `rows` and their `counts` of entries.

    Within a row, entries are ordered by process and then by their place in it. No process sees
    more of the histogram than its own rows and an even share of the rest. Collective.
    """

    def __init__(
        self, world: World, size: int, rows: Array, counts: Array, parts: int, cost: Cost
    ) -> None:
        self.parts, self.rows, self.starts = parts, rows, offsets(counts)
        histogram = home_histogram(world, size, rows, counts)
        first_rows, skipped, self.costs, self.entries = _find_cuts(world, *histogram, parts, cost)
        self.shared = np.unique(first_rows[skipped > 0])
        # A row belongs to the part that holds its first entry.
        self.bounds = np.concatenate([[0], (first_rows + (skipped > 0))[1:], [size]])
        begin = self.starts[np.searchsorted(rows, first_rows)]
        held = self.starts[np.searchsorted(rows, first_rows, "right")] - begin
        taken = np.clip(skipped - world.sum_before(held), 0, held)
        self.splits = np.append(begin + taken, self.starts[-1])  # of this process's entries
        self._cursors = self.starts[:-1].copy()
        self._parts = np.searchsorted(self.splits, self._cursors, "right") - 1

    def fragments(self) -> tuple[Array, Array, Array]:
        """This process's rows, split at the cuts: how many go to each part, and their ids and
        counts."""
        inside = self.splits[self.starts[np.searchsorted(self.starts, self.splits)] != self.splits]
        inside = np.unique(inside)
        places = np.searchsorted(self.starts, inside)
        edges = np.insert(self.starts, places, inside)
        rows = np.insert(self.rows, places, self.rows[places - 1])
        return np.diff(np.searchsorted(edges, self.splits)), rows, np.diff(edges)

    def deal(self, numbers: Array) -> Array:
        """The parts of this process's next entries, given their rows' places in `rows`."""
        parts = np.empty(len(numbers), np.uint32)
        deal(numbers, self._cursors, self._parts, self.splits, parts)
        return parts

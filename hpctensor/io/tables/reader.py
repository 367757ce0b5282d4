"""Reading tables in rounds: each process parses a block, and then all share what they found."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpctensor.arrays import Array, Shape, index_type
from hpctensor.errors import InputError
from hpctensor.io.contents import Entries
from hpctensor.io.labels import Labels
from hpctensor.io.modes import Modes
from hpctensor.io.tables.blocks import Block, blocks
from hpctensor.io.tables.header import Table, read_header
from hpctensor.io.tables.rows import Column, parse_rows
from hpctensor.io.tables.totals import SumCells, Totals
from hpctensor.io.tables.values import Spellings, check_spellings, parse_values
from hpctensor.io.tables.vocabulary import Vocabulary
from hpctensor.runtime.world import World


@dataclass
class Tally:
    """What reading found, besides the cells."""

    read: int = 0
    dropped: int = 0  # of those read, for an unset value
    repeated_headers: int = 0
    spellings: dict[Table, Spellings] = field(default_factory=dict)

    def extend(self, later: "Tally") -> None:
        self.read += later.read
        self.dropped += later.dropped
        self.repeated_headers += later.repeated_headers
        for table, spellings in later.spellings.items():
            earlier = self.spellings.setdefault(table, {})
            for spelling, sighting in spellings.items():
                earlier.setdefault(spelling, sighting)


@dataclass(frozen=True)
class _Batch:
    keys: list[Column]
    values: Array
    tally: Tally


class TableReader:
    """Sums the column `value`, or counts rows, for each combination of the `modes` columns."""

    def __init__(
        self, world: World, paths: Sequence[Path], modes: Sequence[str], value: str | None
    ) -> None:
        self.world, self.paths, self.names, self.value = world, paths, tuple(modes), value
        self.origin = str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
        self.labels = [Vocabulary() for _ in modes]
        self.tally = Tally()

    @property
    def shape(self) -> Shape:
        return tuple(max(1, len(labels)) for labels in self.labels)

    def read(self, sum_cells: SumCells, admit: Callable[[int, Shape, int], None]) -> Entries:
        """`admit(order, shape, entries)` may refuse a tensor as it grows. Collective."""
        world, totals = self.world, Totals(self.world, sum_cells)
        every_block = itertools.chain.from_iterable(map(blocks, self._headers()))
        mine = itertools.islice(every_block, world.process, None, world.size)
        while True:
            with world.together():
                block = next(mine, None)
                batch = self._parse(block)
            if not world.max(int(block is not None)):
                break
            self._share(batch)
            totals.add(self._indices(batch), batch.values, self.shape)
            admit(len(self.names), self.shape, world.sum(totals.held))
        self._conclude()
        return self._entries(*totals.take(self.shape))

    def _headers(self) -> list[Table]:
        wanted = self.names if self.value is None else (*self.names, self.value)
        with self.world.together():
            mine = self.paths[slice(*self.world.share(len(self.paths)))]
            tables = [read_header(path, wanted) for path in mine]
        tables = list(itertools.chain.from_iterable(self.world.gather(tables)))
        for table in tables:
            for mode, column in enumerate(table.columns[: len(self.names)]):
                if column in table.columns[:mode]:
                    raise InputError(f"--mode names {table.names[column]!r} twice. Give it once")
            if table.titles:
                self.world.tell(f"{table.path}: skipped {table.titles} line(s) above the header")
        return tables

    def _parse(self, block: Block | None) -> _Batch:
        """A process with no block left still takes part in the round."""
        if block is None:
            return _Batch([Column([], np.empty(0, int))] * len(self.names), np.empty(0), Tally())
        rows = parse_rows(block, len(self.names))
        tally = Tally(read=len(rows.lines), repeated_headers=rows.repeated_headers)
        if self.value is None:
            return _Batch(rows.columns, np.ones(tally.read), tally)
        *keys, column = rows.columns
        values, tally.spellings[block.table] = parse_values(block.table, column, rows.lines)
        is_set = ~np.isnan(values)
        tally.dropped = int((~is_set).sum())
        return _Batch([key.select(is_set) for key in keys], values[is_set], tally)

    def _share(self, batch: _Batch) -> None:
        unseen = [
            labels.unseen(key.texts) for labels, key in zip(self.labels, batch.keys, strict=True)
        ]
        for tally, found in self.world.gather((batch.tally, unseen)):
            self.tally.extend(tally)
            for labels, texts in zip(self.labels, found, strict=True):
                labels.add(texts)

    def _indices(self, batch: _Batch) -> Array:
        indices = np.empty((len(batch.values), len(self.names)), index_type(max(self.shape)))
        for mode, key in enumerate(batch.keys):
            indices[:, mode] = self.labels[mode].numbers_of(key.texts)[key.codes]
        return indices

    def _conclude(self) -> None:
        """Every process has the same tally, and so raises the same error."""
        tally = self.tally
        for table, spellings in tally.spellings.items():
            check_spellings(table, spellings)
        if not tally.read:
            raise InputError(f"{self.origin}: no rows are below the header. Use a whole copy")
        if tally.dropped == tally.read:
            raise InputError(f"{self.origin}: {self.value!r} is never set. Choose another --value")
        if tally.repeated_headers:
            self.world.tell(f"{self.origin}: skipped {tally.repeated_headers} repeated header(s)")
        if tally.dropped:
            self.world.tell(
                f"{self.origin}: dropped {tally.dropped:,} of {tally.read:,} rows, "
                f"in which {self.value!r} is unset"
            )

    def _entries(self, indices: Array, values: Array) -> Entries:
        nonzero = values != 0
        indices, values, ordered = indices[nonzero], values[nonzero], {}
        for mode, labels in enumerate(self.labels):
            ordered[mode], places = labels.in_order()
            indices[:, mode] = places[indices[:, mode]]
        held = {mode: Labels(self.world, each) for mode, each in ordered.items()}
        modes = Modes(self.shape, self.names, held)
        return Entries(modes, indices, values, self.origin)

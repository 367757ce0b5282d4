"""Parsing a block into columns of text, after checking what pandas would let pass."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpctensor.arrays import Array
from hpctensor.io.tables.blocks import NEWLINE, QUOTE, QUOTING_REMEDY, Block
from hpctensor.io.tables.header import FILLER, folded, split_record, tidied, without_trailing
from hpctensor.io.tables.stream import decoded, line_error
from hpctensor.io.tables.vocabulary import MISSING

TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """Row i holds `texts[codes[i]]`, so that work on text is done once for each spelling."""

    texts: list[str]
    codes: Array

    def where(self, test: Callable[[str], bool]) -> Array:
        return np.array([test(text) for text in self.texts], bool)[self.codes]

    def select(self, rows: Array) -> "Column":
        """The rows of a mask, with only the texts that they use."""
        if rows.all():
            return self
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Column([self.texts[code] for code in used.tolist()], codes)


@dataclass(frozen=True)
class Rows:
    """The columns that were asked for, and the line on which each row starts."""

    columns: list[Column]
    lines: Array
    repeated_headers: int


class _Records:
    """Where each record of a block is, and how many fields it has."""

    def __init__(self, block: Block) -> None:
        self.block, self.table = block, block.table
        newlines = block.find("\n")
        self.ends = block.unquoted(newlines) + 1
        self.starts = np.concatenate([[0], self.ends[:-1]])
        self.lines = block.first_line + np.searchsorted(newlines, self.starts)
        separators = block.unquoted(block.find(self.table.separator))
        self.widths = np.diff(np.searchsorted(separators, self.ends), prepend=0) + 1
        self.header = without_trailing([folded(name) for name in self.table.names])

    def filled(self) -> Array:
        is_content = bytes(chr(byte) not in FILLER + self.table.separator for byte in range(256))
        content = np.frombuffer(self.block.text.translate(is_content), bool)
        return np.logical_or.reduceat(content, self.starts)

    def text_of(self, kept: Array) -> bytes:
        if kept.all():
            return self.block.text
        data = np.frombuffer(self.block.text, np.uint8)
        return data[np.repeat(kept, self.ends - self.starts)].tobytes()

    def fields(self, record: int) -> tuple[str, ...]:
        """Slow: for the few records that may not be data."""
        text = self.block.text[self.starts[record] : self.ends[record]].decode()
        return split_record([text], self.table.separator)[0] or ("",)

    def is_header(self, record: int) -> bool:
        names = without_trailing([folded(field) for field in self.fields(record)])
        if names != self.header and sorted(names) == sorted(self.header):
            problem = "the header comes again, in another order. Split the file in two here"
            raise self.block.error(self.starts[record], problem)
        return names == self.header

    def refuse_if_totals(self, record: int) -> None:
        """For a record with no labels but the word for a total."""
        first, *others = self.fields(record)
        if TOTAL.fullmatch(first) and not all(others):
            problem = (
                "this looks like a row of totals, which would count twice. Remove it, "
                f"or if it is data, write {MISSING} for its empty labels"
            )
            raise self.block.error(self.starts[record], problem)

    def refuse_width(self, record: int) -> None:
        found, named = self.widths[record], len(self.table.names)
        expected = f"the header has {named}"
        if self.table.width != named and found != self.table.width:
            expected += f" and the first row {self.table.width}"
        problem = (
            f"the row has {found} field(s), but {expected}. Correct or remove the row, "
            f"and put quotes around any field that holds {self.table.separator!r}"
        )
        raise line_error(self.table.path, self.lines[record], problem)


def _check_quotes(block: Block) -> None:
    """A stray quote pairs with the next one, and would swallow the rows between them."""
    separator, closing = block.table.separator.encode(), block.quotes[1::2]
    following = np.frombuffer(block.text, np.uint8)[closing + 1]
    field_end = re.compile(rb"[ \t]*[\n%b]" % re.escape(separator))
    for pair in np.flatnonzero(~np.isin(following, (*separator, NEWLINE, QUOTE))):
        if not field_end.match(block.text, closing[pair] + 1):
            problem = f"a quote opens a field but does not end it. {QUOTING_REMEDY}"
            raise block.error(block.quotes[2 * pair], problem)


def _parse_columns(text: bytes, separator: str, width: int, wanted: list[int]) -> list[Column]:
    import pandas as pd

    frame = pd.read_csv(
        io.BytesIO(text),
        engine="c",
        sep=separator,
        header=None,
        names=range(width),
        usecols=set(wanted),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    factorized = (pd.factorize(frame[column].to_numpy()) for column in wanted)
    return [Column(list(map(tidied, texts)), codes) for codes, texts in factorized]


def _rows_of_only(columns: list[Column], test: Callable[[str], bool]) -> list[int]:
    """The rows in which every column passes. Mostly the first column rules them all out."""
    passing = columns[0].where(test)
    for column in columns[1:]:
        if passing.any():
            passing &= column.where(test)
    return np.flatnonzero(passing).tolist()


def parse_rows(block: Block, keys: int) -> Rows:
    """Leaves out empty rows and repeats of the header. The first `keys` columns hold labels."""
    table = block.table
    decoded(table.path, block.first_line, block.text)
    _check_quotes(block)
    records = _Records(block)
    filled = records.filled()
    regular = filled & (records.widths == table.width)
    for record in np.flatnonzero(filled & ~regular).tolist():
        if not records.is_header(record):
            records.refuse_width(record)

    kept, unnamed = np.flatnonzero(regular), range(len(table.names), table.width)
    wanted = [*table.columns, *unnamed]
    columns = _parse_columns(records.text_of(regular), table.separator, table.width, wanted)
    while len(columns) > len(table.columns):
        for record in kept[columns.pop().where(bool)][:1]:
            records.refuse_width(record)

    is_data = np.ones(len(kept), bool)
    for row in _rows_of_only(columns, lambda text: folded(text) in records.header):
        is_data[row] = not records.is_header(kept[row])
    for row in _rows_of_only(columns[:keys], lambda text: not text or bool(TOTAL.fullmatch(text))):
        records.refuse_if_totals(kept[row])
    selected = [column.select(is_data) for column in columns]
    return Rows(selected, records.lines[kept[is_data]], int(filled.sum() - is_data.sum()))

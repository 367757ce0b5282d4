"""Cutting a table into blocks of whole records. A quoted field may hold separators and lines."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpctensor.arrays import Array
from hpctensor.errors import InputError
from hpctensor.io.tables.header import Table
from hpctensor.io.tables.stream import line_error, pieces, without_marks

BLOCK_BYTES = 1 << 21
MAX_RECORD_BYTES = 1 << 24
QUOTE, NEWLINE, SPACE = b'"\n '
QUOTING_REMEDY = 'Enclose the whole field in quotes, and write a quote inside it as ""'


@dataclass(frozen=True)
class Block:
    """`quotes` holds the offsets of those that open or close a field, which alternate."""

    table: Table
    first_line: int
    text: bytes
    quotes: Array

    def error(self, offset: int, problem: str) -> InputError:
        line = self.first_line + self.text.count(b"\n", 0, offset)
        return line_error(self.table.path, line, problem)

    def find(self, character: str) -> Array:
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord(character))

    def unquoted(self, offsets: Array) -> Array:
        if not len(self.quotes):
            return offsets
        return offsets[np.searchsorted(self.quotes, offsets) % 2 == 0]


def _field_quotes(text: bytes, separator: str) -> Array:
    """A quote opens a field only at its start, as for pandas: the one in `5" disk` is text."""
    if QUOTE not in text:
        return np.empty(0, np.int64)
    data = np.frombuffer(b"\n" + text, np.uint8)  # data[at] is the byte before text[at]
    quotes, starters = np.flatnonzero(data[1:] == QUOTE), (ord(separator), NEWLINE)
    if np.isin(data[quotes[::2]], (*starters, QUOTE)).all():
        return quotes
    kept: list[int] = []
    for at in quotes.tolist():
        before = at - 1
        while before >= 0 and text[before] == SPACE and SPACE not in starters:
            before -= 1
        if len(kept) % 2 or kept[-1:] == [at - 1] or before < 0 or text[before] in starters:
            kept.append(at)
    return np.array(kept, np.int64)


def _end_of_records(text: bytes, quotes: Array) -> int:
    """The offset after the last line end that is outside quotes, or 0."""
    end = text.rfind(b"\n")
    while (count := int(np.searchsorted(quotes, end))) % 2:
        end = text.rfind(b"\n", 0, quotes[count - 1])
    return end + 1


def _body(table: Table) -> Iterator[bytes]:
    stream, above = pieces(table.path, BLOCK_BYTES), table.first_line - 1
    for piece in stream:
        *skipped, rest = piece.split(b"\n", above)
        above -= len(skipped)
        if not above:
            return itertools.chain([rest], stream)
    return iter(())


def blocks(table: Table) -> Iterator[Block]:
    """The records below the header. Only what came before tells whether a line end is quoted, so
    every process scans all of a file. That is much less work than parsing it."""
    line, rest = table.first_line, b""
    for piece in _body(table):
        if len(rest) > MAX_RECORD_BYTES:
            break
        text = without_marks(rest + piece)
        quotes = _field_quotes(text, table.separator)
        end = _end_of_records(text, quotes)
        if end:
            yield Block(table, line, text[:end], quotes[quotes < end])
        line, rest = line + text.count(b"\n", 0, end), text[end:]
    if len(_field_quotes(rest, table.separator)) % 2:
        raise line_error(table.path, line, f"a quote is never closed. {QUOTING_REMEDY}")
    if rest:
        problem = (
            f"the row is over {MAX_RECORD_BYTES >> 20} MB long. Give a table with a row a line"
        )
        raise line_error(table.path, line, problem)

"""Finding a table's header and separator, from the names of the columns that are asked for."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctensor.errors import InputError
from hpctensor.io.formats import require_file
from hpctensor.io.tables.stream import decoded, line_error, pieces, without_marks

HEAD_BYTES = 1 << 20
MAX_TITLE_LINES = 100
MAX_LISTED_COLUMNS = 100
SEPARATORS = ",;\t|"
SEPARATOR_LINE = re.compile(r'"?sep=([\t -~])"?[,;\s]*', re.IGNORECASE)
FILLER = ' \t"\x1a\n'  # a row of only these and separators is empty


@dataclass(frozen=True)
class Table:
    """A file, and how to read it. Lines count from 1."""

    path: Path
    separator: str
    names: tuple[str, ...]
    columns: tuple[int, ...]  # where the columns that were asked for are
    titles: int  # lines of text above the header
    first_line: int  # after the header
    width: int  # fields in a row: not the header's count, if only one has trailing separators


@dataclass(frozen=True)
class _Candidate:
    """A record near the top of a file, as one separator splits it."""

    line: int
    lines: int
    separator: str
    names: tuple[str, ...]


def tidied(field: str) -> str:
    """Without surrounding blanks, and with one encoding of each accented letter."""
    return unicodedata.normalize("NFC", field.strip())


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", tidied(name)).casefold()


def split_record(lines: Iterable[str], separator: str) -> tuple[tuple[str, ...], int]:
    """The fields of the first record, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return tuple(map(tidied, next(reader, []))), reader.line_num
    except csv.Error:
        return (), 1


def without_trailing(fields: Sequence[str]) -> list[str]:
    return list(itertools.dropwhile(lambda field: not field, reversed(fields)))[::-1]


def read_header(path: Path, wanted: Sequence[str]) -> Table:
    require_file(path)
    head = without_marks(b"".join(itertools.islice(pieces(path, HEAD_BYTES), 2)))
    whole_lines = decoded(path, 1, head[: head.rfind(b"\n") + 1])
    lines = [line + "\n" for line in whole_lines.split("\n", 2 * MAX_TITLE_LINES)[:-1]]
    separators = SEPARATORS
    if lines and (declared := SEPARATOR_LINE.fullmatch(lines[0])):
        separators, lines[0] = declared[1], "\n"
    header = _likeliest_header(path, lines, separators, wanted)
    columns = tuple(_find_column(path, header, name) for name in wanted)

    filled = [at for at, line in enumerate(lines) if line.strip(FILLER + header.separator)]
    end = header.line - 1 + header.lines
    first_row = next((at for at in filled if at >= end), len(lines))
    width = len(split_record(lines[first_row:], header.separator)[0])
    if width < len(without_trailing(header.names)):
        width = len(header.names)
    titles = sum(at < header.line - 1 for at in filled)
    return Table(path, header.separator, header.names, columns, titles, end + 1, width)


def _likeliest_header(
    path: Path, lines: list[str], separators: str, wanted: Sequence[str]
) -> _Candidate:
    """The first record with all the wanted names. Failing that, the best one to show the user."""
    best, best_score = None, (0, 0)
    for at, separator in itertools.product(range(len(lines[: MAX_TITLE_LINES + 1])), separators):
        names, length = split_record(lines[at:], separator)
        known = set(map(folded, names))
        found = sum(folded(name) in known for name in wanted)
        candidate = _Candidate(at + 1, length, separator, names)
        if found == len(wanted):
            return candidate
        # A header may leave one column unnamed, and must still outrank the rows below it.
        score = (found, sum(map(bool, names)) + (any(names) and not names[0]))
        if score > best_score:
            best, best_score = candidate, score
    if best is None:
        raise InputError(f"{path} has no header. Give a table whose first row names its columns")
    return best


def _find_column(path: Path, header: _Candidate, wanted: str) -> int:
    def matching(name: str) -> list[int]:
        exact = [at for at, known in enumerate(header.names) if known == name]
        return exact or [
            at for at, known in enumerate(header.names) if folded(known) == folded(name)
        ]

    found = matching(wanted)
    if len(found) == 1:
        return found[0]
    column = wanted.rpartition(":")[0]
    names = [name[:40] for name in header.names if name]
    if found:
        problem = f"{len(found)} columns are named {wanted!r}. Rename all but one"
    elif column and matching(column):
        problem = (
            f"there is no column {wanted!r}, and bins (COLUMN:BIN) are not supported. "
            f"Use {column!r} as it is, or add the binned column to the table"
        )
    elif len(names) == 1:
        problem = (
            f"there is no column {wanted!r}, only {names[0]!r}. "
            "Separate the columns with commas, semicolons, tabs or pipes"
        )
    else:
        listed = ", ".join(names[:MAX_LISTED_COLUMNS] + ["..."] * (len(names) > MAX_LISTED_COLUMNS))
        problem = f"there is no column {wanted!r}. Choose from {listed}"
    raise line_error(path, header.line, problem)

"""How a .tns file is spelled: its header, its separator, and lines that are not plain.

The header is absent (FROSTT), the order and sizes (ParTI), or `sptensor` with the order, sizes
and count (Tensor Toolbox). A `# shape: 4 3 2` comment gives the sizes without one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hpctensor.arrays import MAX_ORDER, MAX_SIZE, Shape
from hpctensor.errors import InputError
from hpctensor.io.lines import TextFile
from hpctensor.io.modes import check_shape

SHAPE_COMMENT = re.compile(r"#\s*shape:((?:\s+\d{1,19}){2,})[\s,;]*$", re.IGNORECASE)
COMMENT = re.compile(r"#|//|^\s*%")
OTHER_FORMATS = re.compile(r"\s*((k?tensor|matrix)[\s,;]*$|%%matrixmarket)", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
MAX_TITLE_LINES = 20


@dataclass
class Dialect:
    start: int = 0  # the offset of the first entry
    separator: str = " "
    fields: int = 0  # on a line of an entry; 0 if there is none
    shape: Shape | None = None
    count: int | None = None  # of entries, according to an `sptensor` header
    base: int | None = None
    has_header: bool = False
    may_lack_value: bool = False  # the first entry is whole numbers, and then an empty field
    title: str = ""  # the first line of text that was passed over


def _separator(line: str) -> str:
    line = COMMENT.split(line)[0]
    for separator in ";|,":
        # Commas among fields that blanks separate are decimal commas.
        if separator in line and all(len(field.split()) <= 1 for field in line.split(separator)):
            return separator
    return " "


def split_fields(line: str, separator: str) -> list[str]:
    line = COMMENT.split(line)[0].strip("\x1a \t\r\n")
    if not line.strip(',;|" \t'):
        return []
    fields = line.split() if separator == " " else line.rstrip(separator + " \t").split(separator)
    return [field.strip().strip("\"'").strip() for field in fields]


def parse_value(field: str) -> float:
    """Raises ValueError, with the problem, for text that is not plainly one number."""
    if THOUSANDS.fullmatch(field):
        raise ValueError(f"the comma in {field!r} could mark decimals or thousands. Use a point")
    spelled = re.sub(r"(?<=[\d.])[dD](?=[-+\d])", "e", field.replace("−", "-"))
    try:
        return float(spelled.replace(",", "."))
    except ValueError:
        raise ValueError(f"{field[:40]!r} is not a number. Correct or remove the line") from None


def parse_index(field: str) -> int:
    index = int(field) if field.isdecimal() and len(field) < 30 else parse_value(field)
    if not 0 <= index <= (MAX_SIZE - 1 if isinstance(index, int) else 2**53) or index % 1:
        raise ValueError(f"{field[:40]!r} is not an index. Use whole numbers from 0 or 1 to 2^62")
    return int(index)


def _is_title(fields: list[str]) -> bool:
    """Words, rather than an entry with one field mistyped."""
    words = sum(not re.fullmatch(r"[-+−]?(\d|[.,]\d|nan$|inf).*", f, re.IGNORECASE) for f in fields)
    return words > 1 or (words == 1 and len(fields) < 3) or bool(re.search(r"\d[-/:]\d", fields[0]))


def _content(text: TextFile, dialect: Dialect) -> Iterator[tuple[int, str, list[str]]]:
    """The offset, separator and fields of each line that has any."""
    for offset, line in text.lines():
        if "\0" in line:
            raise text.error(offset, "this is not UTF-8 text, HDF5 or .npy. Save it as one of them")
        if found := OTHER_FORMATS.match(line):
            problem = (
                f"the {found[1].strip()!r} format cannot be read. Save it as .tns, HDF5 or .npy"
            )
            raise text.error(offset, problem)
        if found := SHAPE_COMMENT.match(line):
            dialect.shape = check_shape([int(size) for size in found[1].split()], str(text.path))
        separator = _separator(line)
        if fields := split_fields(line, separator):
            if (
                separator != " "
                and line.lstrip('" \t').startswith(separator)
                and _is_title(fields[1:] or fields)
            ):
                raise text.error(
                    offset, "the first column has no name, like row numbers. Remove it"
                )
            ends_open = COMMENT.split(line)[0].rstrip().endswith(separator)
            dialect.may_lack_value = ends_open and fields[-1].isdecimal()
            yield offset, separator, fields


def _whole_numbers(
    text: TextFile, line: tuple[int, str, list[str]] | None, count: int
) -> list[int]:
    if line is None:
        raise InputError(f"{text.path} ends inside its header. Use a whole copy")
    offset, _, fields = line
    if len(fields) != count or not all(field.isdecimal() and len(field) < 20 for field in fields):
        raise text.error(offset, f"the header needs {count} whole number(s) here. Correct it")
    return [int(field) for field in fields]


def read_dialect(text: TextFile) -> Dialect:
    dialect = Dialect()
    lines = _content(text, dialect)
    line, titles = next(lines, None), 0
    while line and line[2][0].lower() != "sptensor" and _is_title(line[2]):
        dialect.title, titles = dialect.title or " ".join(line[2]), titles + 1
        if titles > MAX_TITLE_LINES:
            break
        line = next(lines, None)
    if dialect.title and (line is None or titles > MAX_TITLE_LINES):
        raise InputError(
            f"{text.path} has no lines of indices and a value. For a table, use `hpctensor ingest`"
        )
    is_sptensor = line is not None and line[2][0].lower() == "sptensor"
    if line and is_sptensor:
        bases = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
        dialect.base, line = bases.get(line[2][-1].lower()), next(lines, None)
    if is_sptensor or (line and len(line[2]) == 1):
        (order,) = _whole_numbers(text, line, 1)
        if line and not 2 <= order <= MAX_ORDER:
            raise text.error(line[0], f"{order} is not an order from 2 to {MAX_ORDER}. Correct it")
        dialect.shape = check_shape(_whole_numbers(text, next(lines, None), order), str(text.path))
        dialect.has_header = True
        if is_sptensor:
            (dialect.count,) = _whole_numbers(text, next(lines, None), 1)
        line = next(lines, None)
    if line:
        dialect.start, dialect.separator, dialect.fields = line[0], line[1], len(line[2])
    return dialect

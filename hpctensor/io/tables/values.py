"""The numbers in a column of values, whose decimal mark may be a point or a comma."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpctensor.arrays import Array
from hpctensor.io.tables.header import Table
from hpctensor.io.tables.rows import Column
from hpctensor.io.tables.stream import line_error

UNSET = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", r"\n"}
DECIMAL_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


class Spelling(NamedTuple):
    """A decimal mark, and whether it could mark thousands instead, as in 1,234."""

    mark: str
    doubtful: bool


@dataclass(frozen=True, order=True)
class Sighting:
    line: int
    text: str


Spellings = dict[Spelling, Sighting]  # where a file first has each


def _parse(text: str) -> tuple[float, Spelling | None]:
    """NaN if unset. A doubtful mark is read as decimal, for `check_spellings` to confirm."""
    if text.lower() in UNSET:
        return math.nan, None
    text = text.replace("−", "-")
    doubtful = bool(DECIMAL_OR_THOUSANDS.fullmatch(text))
    mark = "," if "," in text else "." if "." in text else None
    if not doubtful and (grouped := GROUPED.fullmatch(text)):
        mark = {",": ".", ".": ","}.get(grouped[1], mark)
        text = text.replace(grouped[1], "")
    return float(text.replace(",", ".")), Spelling(mark, doubtful) if mark else None


def parse_values(table: Table, column: Column, lines: Array) -> tuple[Array, Spellings]:
    """Each row's value, which is NaN where it is unset."""

    def sighting(code: int) -> Sighting:
        return Sighting(int(lines[np.argmax(column.codes == code)]), column.texts[code][:40])

    numbers, spellings = np.empty(len(column.texts)), {}
    for code, text in enumerate(column.texts):
        try:
            number, spelling = _parse(text)
        except ValueError:
            number, spelling = math.inf, None
        if math.isinf(number):
            bad = sighting(code)
            problem = (
                f"{bad.text!r} in the column {table.names[table.columns[-1]]!r} is not a finite "
                "number. Write a plain number, or leave the field empty to drop the row"
            )
            raise line_error(table.path, bad.line, problem)
        numbers[code] = number
        if spelling and spelling not in spellings:
            spellings[spelling] = sighting(code)
    return numbers[column.codes], spellings


def check_spellings(table: Table, spellings: Spellings) -> None:
    """Refuse a doubtful mark, unless the rest of the file shows that it is a decimal one."""
    certain = {spelling.mark for spelling in spellings if not spelling.doubtful}
    if not certain and table.separator != ";":  # semicolons go with decimal commas
        certain = {"."}
    for (mark, doubtful), sighting in spellings.items():
        if doubtful and certain != {mark}:
            whole, decimal = sighting.text.replace(mark, ""), sighting.text + "0"
            problem = (
                f"the {mark!r} in {sighting.text!r} could mark decimals or thousands. "
                f"Write such numbers as {whole} or as {decimal}"
            )
            raise line_error(table.path, sighting.line, problem)

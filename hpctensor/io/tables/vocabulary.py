"""The labels of a mode: numbered as they appear, and put in order at the end."""

import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from hpctensor.arrays import Array

MISSING = "(missing)"
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)


class Vocabulary:
    """Every process holds the same ones, with the same numbers."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    def unseen(self, texts: Iterable[str]) -> list[str]:
        return [text for text in texts if (text or MISSING) not in self.numbers]

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.numbers.setdefault(text or MISSING, len(self.numbers))

    def numbers_of(self, texts: Iterable[str]) -> Array:
        return np.array([self.numbers[text or MISSING] for text in texts], np.int64)

    def in_order(self) -> tuple[Array, Array]:
        """The sorted labels, and the place among them of each number."""
        labels = sorted(self.numbers.keys() - {MISSING})
        if all(map(NUMBER.fullmatch, labels)):
            labels.sort(key=Decimal)  # exact for long ids; 007 and 7 keep their order as text
        if MISSING in self.numbers:
            labels.append(MISSING)
        return np.array(labels, object), np.argsort(self.numbers_of(labels))

"""A text file, plain or gzipped, as blocks of whole lines that processes can share."""

import contextlib
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from hpctensor.errors import InputError

BLOCK_BYTES = 1 << 20  # also the longest line
LINE_END = re.compile(rb"[\r\n]")


class TextFile:
    """Offsets count bytes of the text, after any decompression."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.compressed = path.suffix.lower() == ".gz"
        self.stored_bytes = path.stat().st_size

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with gzip.open(self.path) if self.compressed else open(self.path, "rb") as file:
                yield cast(IO[bytes], file)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {error}. Use another copy") from error

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
        """(offset, text) for the lines from `start` to `stop`, which are starts of lines."""
        with self._opened() as file:
            file.seek(start)
            rest = b""
            while more := file.read(
                BLOCK_BYTES if stop is None else min(BLOCK_BYTES, stop - start - len(rest))
            ):
                if len(rest) >= BLOCK_BYTES:
                    raise self.error(
                        start, "the line is over 1 MB long, so this is no list of cells"
                    )
                text = rest + more
                end = text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1
                if end:
                    yield start, text[:end]
                start, rest = start + end, text[end:]
            if rest:
                yield start, rest

    def share(
        self, start: int, part: int, parts: int, in_order: bool
    ) -> Iterator[tuple[int, bytes]]:
        """One part's blocks of the lines from `start` on.

        A gzip stream cannot be entered midway, so every part inflates all of it, and does so
        twice if the parts must follow one another `in_order`.
        """
        if self.compressed and in_order:
            count = sum(1 for _ in self.blocks(start))
            first, stop = count * part // parts, count * (part + 1) // parts
            return itertools.islice(self.blocks(start), first, stop)
        if self.compressed:
            return itertools.islice(self.blocks(start), part, None, parts)
        cuts = (start + (self.stored_bytes - start) * at // parts for at in (part, part + 1))
        return self.blocks(*(cut if cut == start else self._next_line(cut) for cut in cuts))

    def _next_line(self, offset: int) -> int:
        """The first start of a line at or after `offset`."""
        with self._opened() as file:
            file.seek(offset - 1)
            while text := file.read(4096):
                if found := LINE_END.search(text):
                    return offset + found.start()
                offset += len(text)
        return self.stored_bytes

    def lines(self) -> Iterator[tuple[int, str]]:
        """(offset, text) for each line. Slow: for the head of a file."""
        for offset, block in self.blocks():
            for line in block.splitlines(keepends=True):
                yield offset, line.decode("utf-8-sig", "replace")
                offset += len(line)

    def error(self, offset: int, problem: str) -> InputError:
        """An error naming the line at `offset`. Only errors pay for counting lines."""
        line, last = 1, b""
        with self._opened() as file:
            while text := file.read(min(BLOCK_BYTES, offset)):
                line += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                offset, last = offset - len(text), text[-1:]
        return InputError(f"{self.path}, line {line}: {problem}")

"""The bytes of a table: plain, gzipped or zipped, with every line ending in a line feed."""

import codecs
import contextlib
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from hpctensor.errors import InputError

# zipfile raises RuntimeError for a password, or for a method of compression that it lacks.
UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not (name.endswith("/") or "__MACOSX/" in name)]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files, not one. Unzip it, and name the tables")
    return names[0]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_member(path, archive)) as one:
                yield one
        else:
            with gzip.open(path) if suffix == ".gz" else open(path, "rb") as file:
                yield cast(IO[bytes], file)
    except UNREADABLE as error:
        raise InputError(f"cannot read {path}: {error}. Use another copy") from error


def pieces(path: Path, size: int) -> Iterator[bytes]:
    """The text, about `size` bytes at a time. Only the last piece is sure to end a line."""
    with _opened(path) as file:
        text = b"\n"
        while more := file.read(size):
            if b"\r" in more:
                while more.endswith(b"\r") and (following := file.read(1)):
                    more += following
                more = more.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield (text := more)
        if not text.endswith(b"\n"):
            yield b"\n"


def without_marks(text: bytes) -> bytes:
    """Drops byte-order marks, which files joined end to end have at the start of later lines."""
    if text.isascii():
        return text
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def decoded(path: Path, first_line: int, text: bytes) -> str:
    bad, cause = text.find(b"\0"), "there is a NUL byte, so this is not UTF-8 text"
    if bad < 0:
        try:
            return text.decode()
        except UnicodeDecodeError as error:
            bad, cause = error.start, f"the byte {text[error.start]:#04x} is not UTF-8"
    line = first_line + text.count(b"\n", 0, bad)
    raise line_error(path, line, f"{cause}. Save the table as CSV in UTF-8")

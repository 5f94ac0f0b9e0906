"""Text files, plain or gzipped."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from streamtd.errors import DataError
from streamtd.formats.table import LONGEST_LINE

_HEAD_CHARACTERS = 2**18
_HEAD_LINES = 4


def compression(path: Path) -> str | None:
    with open(path, "rb") as file:
        return "gzip" if file.read(2) == b"\x1f\x8b" else None


def open_text(path: Path) -> TextIO:
    opener = gzip.open if compression(path) else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")  # type: ignore[return-value]


def lines(path: Path) -> Iterator[str]:
    """The lines, with their ends."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise DataError(
                    f"{path}, line {number}: it is longer than the limit of "
                    f"{LONGEST_LINE // 2**20} MB; save wide data as HDF5, npz or Parquet"
                )
            yield line


def head(path: Path, characters: int = _HEAD_CHARACTERS) -> list[str]:
    """Enough of the first lines to see how the file is laid out."""
    found, size = [], 0
    for line in lines(path):
        found.append(line)
        size += len(line)
        if size > characters and len(found) >= _HEAD_LINES:
            break
    return found


def estimated_lines(path: Path, first: list[str]) -> int:
    size = path.stat().st_size * (3 if compression(path) else 1)
    return size * len(first) // sum(map(len, first))

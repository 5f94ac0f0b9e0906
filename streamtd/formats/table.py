"""What every layout turns a file into: named columns, read a chunk of rows at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Literal, TypeAlias

from streamtd.errors import DataError
from streamtd.formats.names import family

# Column name -> a NumPy, Arrow or sparse array. All have the same number of rows.
Chunk: TypeAlias = Mapping[str, Any]
Kind: TypeAlias = Literal["number", "text", "time", "image", "other"]

MOST_COLUMNS = 1_000_000
MOST_DENSE_WIDTH = 10_000_000
MOST_SPARSE_WIDTH = 100_000_000
LONGEST_LINE = 64 * 2**20
_CHUNK_CELLS = 2**20
_CHUNK_ROWS = 2**16


@dataclass(frozen=True, slots=True)
class Field:
    """A column. `shape` is that of one cell: () for a scalar."""

    kind: Kind = "number"
    shape: tuple[int, ...] = ()
    sparse: bool = False
    problem: str | None = None  # why it cannot be read, and the remedy

    @property
    def width(self) -> int:
        return math.prod(self.shape)


@dataclass
class Table:
    """One log. Rows are numbered from 0 in the order that `read` yields them."""

    path: Path
    format: str
    fields: dict[str, Field]
    read: Callable[[Sequence[str]], Iterator[Chunk]]
    rows: int  # may be an estimate
    locate: Callable[[int], str] = "row {} (counting from 0)".format
    conventions: dict[str, Any] = field(default_factory=dict)  # options that the format settles
    blanks: bool = True  # whether a missing value can be deliberate, as it cannot in an array
    decimal: str = "."
    skipped: dict[str, int] = field(default_factory=dict)  # rows that `read` leaves out, by reason

    def error(self, message: str, row: int | None = None) -> DataError:
        place = "" if row is None else f", {self.locate(int(row))}"
        return DataError(f"{self.path}{place}: {message}")

    def recognised(self) -> "Table":
        """The table with its family's name and conventions, if its columns show one."""
        if (name := family(self.fields)) is None:
            return self
        return replace(
            self, format=f"{name} ({self.format})", conventions={"action_row": "leaving"}
        )


class TextChunk(Mapping[str, Any]):
    """A chunk of text cells. `joined(names)` gives many columns end to end, to parse at once."""

    def __init__(self, names: Sequence[str], joined: Callable[[Sequence[str]], Any]) -> None:
        self.names, self.joined = names, joined

    def __getitem__(self, name: str) -> Any:
        return self.joined([name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def chunk_rows(fields: Iterable[Field]) -> int:
    """How many rows of these columns to hold at a time."""
    cells = sum(1 if column.sparse else column.width for column in fields)
    return max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // max(cells, 1)))


def with_finality(items: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Each item, and whether it is the last."""
    return ((item, following is None) for item, following in pairwise(chain(items, [None])))


def natural_order(text: object) -> list[Any]:
    """A sort key that puts episode_2 before episode_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(text)))]


def quoted(names: Iterable[object], most: int = 12) -> str:
    """A few names or values, safe to print."""
    every = [repr(text if len(text := str(name)) < 60 else text[:57] + "...") for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" * (len(every) > most))

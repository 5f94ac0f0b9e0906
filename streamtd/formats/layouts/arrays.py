"""Named arrays that are read a slice of rows at a time, whichever file holds them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from streamtd.errors import DataError
from streamtd.formats.table import Chunk, Field, Kind, Table, chunk_rows, quoted

_SPARSE_ROWS = 512


@dataclass
class Array:
    """`rows(start, stop)` reads a slice; for a scalar, `rows(0, 1)` reads its one value."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[int, int], Any]
    problem: str | None = None
    sparse: bool = False

    @classmethod
    def of(cls, values: np.ndarray) -> "Array":
        return cls(values.shape, values.dtype, lambda a, b: np.atleast_1d(values)[a:b])

    @classmethod
    def unreadable(cls, problem: str) -> "Array":
        return cls((0,), np.dtype(object), lambda a, b: np.empty(0), problem)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def field(self) -> Field:
        cell = self.shape[1:]
        kind: Kind = "image" if is_image(cell, self.dtype) else "number"
        problem = self.problem
        if self.dtype.kind in "SUO":
            kind = "text"
        elif self.dtype.kind not in "biuf":
            kind, problem = "other", problem or f"holds {self.dtype} values; save real numbers"
        return Field("other" if self.problem else kind, cell, self.sparse, problem)


Arrays: TypeAlias = Mapping[str, Array]


def is_image(cell: Sequence[int], dtype: Any) -> bool:
    return len(cell) >= 2 and sorted(cell)[-2] >= 32 and (len(cell) > 2 or dtype == np.uint8)


def array_table(path: Path, name: str, arrays: Arrays, **conventions: Any) -> Table:
    """A table whose columns are the arrays."""
    columns = {key: array for key, array in arrays.items() if array.shape}

    def read(wanted: Sequence[str]) -> Iterator[Chunk]:
        count = same_length(path, {key: len(columns[key]) for key in wanted})
        size = chunk_rows(columns[key].field for key in wanted)
        if any(columns[key].sparse for key in wanted):
            size = min(size, _SPARSE_ROWS)
        for start in range(0, count, size):
            yield {key: columns[key].rows(start, min(start + size, count)) for key in wanted}

    fields = {key: array.field for key, array in columns.items()}
    rows = max(map(len, columns.values()), default=0)
    conventions = {"action_row": "leaving"} | conventions
    return Table(path, name, fields, read, rows, conventions=conventions, blanks=False)


def same_length(place: object, lengths: Mapping[str, int]) -> int:
    (first, count), *others = lengths.items()
    for key, length in others:
        if length != count:
            raise DataError(
                f"{place}: {quoted([key])} has {length:,} rows but {quoted([first])} has "
                f"{count:,}; save one row a step in each"
            )
    return count


def small(path: Path, arrays: Arrays, key: str) -> np.ndarray:
    """The whole of an array that describes the others, flattened."""
    array = arrays[key]
    if array.problem or np.prod(array.shape, dtype=float) > 1e8 or array.dtype.kind not in "biuf":
        problem = array.problem or "is not a short array of numbers; save the file again"
        raise DataError(f"{path}: {quoted([key])} {problem}")
    return np.ravel(array.rows(0, len(array)))


def with_compounds(path: Path, arrays: Arrays) -> dict[str, Array]:
    """The arrays, with each record array split and each sparse matrix's parts joined."""
    result = dict(arrays)
    for key, array in arrays.items():
        if array.dtype.names and not array.problem:
            del result[key]
            for name in array.dtype.names:
                result[name if name not in arrays else f"{key}.{name}"] = _member(array, name)
        elif stem := re.fullmatch(r"(.+[/_.])indptr", key):
            parts = {
                p: result.pop(stem[1] + p, None) for p in ("data", "indices", "indptr", "shape")
            }
            result.pop(stem[1] + "format", None)
            result[stem[1][:-1]] = _sparse(path, stem[1], parts)
    return result


def _member(records: Array, name: str) -> Array:
    dtype = records.dtype[name]
    return Array(records.shape + dtype.shape, dtype.base, lambda a, b: records.rows(a, b)[name])


def _sparse(path: Path, stem: str, found: Mapping[str, Array | None]) -> Array:
    parts = {key: array for key, array in found.items() if array is not None}
    if lacking := [stem + key for key in found if key not in parts]:
        return Array.unreadable(f"is sparse but has no {quoted(lacking)}; save all four CSR parts")
    if problem := next((array.problem for array in parts.values() if array.problem), None):
        return Array.unreadable(problem)
    data, indices, indptr = parts["data"], parts["indices"], parts["indptr"]
    shape = tuple(int(size) for size in small(path, parts, "shape"))
    if len(shape) != 2 or len(indptr) != shape[0] + 1 or len(data) != len(indices):
        return Array.unreadable("is not a CSR matrix of its stated shape; save it with .tocsr()")
    edges = _Overlapping(indptr)

    def rows(start: int, stop: int) -> csr_array:
        ends = edges.rows(start, stop + 1)
        try:
            entries = (array.rows(int(ends[0]), int(ends[-1])) for array in (data, indices))
            matrix = csr_array((*entries, ends - ends[0]), shape=(stop - start, shape[1]))
            matrix.check_format()
        except ValueError as error:
            raise DataError(
                f"{path}: rows {start} to {stop} of {quoted([stem[:-1]])} are not valid CSR "
                f"({error}); save the matrix again"
            ) from None
        matrix.sum_duplicates()
        return matrix

    return Array(shape, data.dtype, rows, sparse=True)


class _Overlapping:
    """Reads slices that share an edge without going back, which a compressed file does slowly."""

    def __init__(self, array: Array) -> None:
        self.array, self.stop, self.last = array, 0, np.empty(0)

    def rows(self, start: int, stop: int) -> np.ndarray:
        if start == self.stop - 1:
            values = np.concatenate([self.last, self.array.rows(start + 1, stop)])
        else:
            values = self.array.rows(start, stop)
        self.stop, self.last = stop, values[-1:]
        return values

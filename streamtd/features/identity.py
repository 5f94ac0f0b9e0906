"""The stored columns as features."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamtd.errors import DataError
from streamtd.features.base import Dictionary, Panel, Selection
from streamtd.features.scaling import deviation
from streamtd.space import States, StateSpace
from streamtd.system.jit import kernel

_TILE = 1024  # rows whose vectors stay in the first-level cache
_NO_PAGES = np.zeros((0, 1), np.uint64), np.zeros(0, np.uint64)
_FEW_SUMS = 8  # more are quicker as a matrix product
_VECTOR = 32  # rows in one turn of a vectorised loop


class Identity(Dictionary):
    """Feature j is state column j."""

    unit_variance = True

    def __init__(self) -> None:
        self._dim = 0
        self._names: Any = None
        self._space: StateSpace | None = None
        self._shift = np.zeros(0)

    def bind(self, space: StateSpace) -> "Identity":
        if self._dim not in (0, space.dim):
            raise DataError(
                f"the dictionary is for {self._dim} state columns but the log has {space.dim}; "
                "give a log with the same columns"
            )
        bound = Identity.from_state({"dim": space.dim, "names": space.names})
        bound._space = space
        return bound

    @property
    def size(self) -> int:
        return self._dim

    @property
    def spec(self) -> str:
        return "identity"

    def name(self, index: int) -> str:
        return f"x{index}" if self._names is None else self._names[index]

    def select(self, index: np.ndarray) -> Selection:
        index = np.asarray(index, np.int64)
        return _StoredColumns(index, self._shift[index], self._dim)

    def add_adjoint(
        self,
        states: States,
        vectors: np.ndarray,
        out: np.ndarray,
        pages: tuple[np.ndarray, np.ndarray] = _NO_PAGES,
    ) -> None:
        """`pages`: the dense states' bytes as rows of words, and an array for each row's sum.

        Adding them up here, while they are in cache, makes the store's checksum nearly free.
        """
        if isinstance(states, np.ndarray):
            used = np.flatnonzero(vectors.any(axis=0))
            stop = min(-(-(used[-1] + 1) // _VECTOR) * _VECTOR, len(states)) if len(used) else 1
            _dense_adjoint(states.T, self._shift, vectors, stop, out, *pages)
        else:
            _sparse_adjoint(states.data, states.indices, states.indptr, vectors, False, out)

    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        if isinstance(states, np.ndarray):
            _dense_squares(states.T, self._shift, weights, out)
        else:
            _sparse_adjoint(
                states.data, states.indices, states.indptr, weights[None], True, out[None]
            )

    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        assert self._space is not None
        space = self._space
        # A rare column's deviation is floored at a tenth of its typical non-zero value. Unlike a
        # floor shared between columns, this one follows the column's own units.
        rare = (space.density > 0) & (space.density < 0.01)
        floor = 0.1 * np.sqrt(np.where(rare, square, 0) / np.where(rare, space.density, 1))
        return np.maximum(deviation(mean, square), floor)

    @property
    def magnitude(self) -> float:
        assert self._space is not None
        return float(
            np.maximum(self._space.high - self._shift, self._shift - self._space.low).max()
        )

    def shifted(self) -> tuple[Dictionary, np.ndarray | None]:
        assert self._space is not None
        shift = np.clip(0, self._space.low, self._space.high)
        if self._space.sparse or not shift.any():
            return self, None
        moved = self.bind(self._space)
        moved._shift = shift
        return moved, shift

    def state(self) -> dict[str, Any]:
        return {"kind": "identity", "dim": self._dim, "names": self._names and list(self._names)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Identity":
        identity = cls()
        identity._dim, identity._names = state["dim"], state["names"]
        identity._shift = np.zeros(state["dim"])
        return identity


class _StoredColumns(Selection):
    def __init__(self, index: np.ndarray, shift: np.ndarray, dim: int) -> None:
        self.index, self.shift, self.dim = index, shift, dim
        self.positions = np.arange(len(index))

    def panels(self, states: States) -> list[Panel]:
        if isinstance(states, np.ndarray):
            matrix = np.empty((len(self.index), len(states)))
            _gather(states.T, self.index, self.shift, matrix)
            return [Panel(self.positions, matrix)]
        slots = self._slots[states.indices]
        kept = np.flatnonzero(slots)
        indptr = np.searchsorted(kept, states.indptr).astype(np.int32)
        arrays = states.data[kept].astype(float), slots[kept] - 1, indptr
        return [Panel(self.positions, csr_array(arrays, shape=(states.shape[0], len(self.index))))]

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        if not isinstance(states, np.ndarray) or len(weights) > _FEW_SUMS:
            return super().values(states, weights)
        values = np.zeros((len(weights), len(states)))
        _combine(states.T, self.index, self.shift, weights, values)
        return values

    @cached_property
    def _slots(self) -> np.ndarray:
        """For each column, one more than its position. Untouched zeros take no memory."""
        slots = np.zeros(self.dim, np.int32)
        slots[self.index] = self.positions + 1
        return slots


@kernel
def _combine(
    columns: np.ndarray, index: np.ndarray, shift: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(index)):
        column, offset = columns[index[i]], shift[i]
        for c in range(len(out)):
            total, weight = out[c], weights[c, i]
            if weight != 0:
                for t in range(len(total)):
                    total[t] += weight * (column[t] - offset)


@kernel
def _gather(columns: np.ndarray, index: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(index)):
        column, row, offset = columns[index[i]], out[i], shift[i]
        for t in range(len(row)):
            row[t] = column[t] - offset


@kernel
def _dense_adjoint(
    columns: np.ndarray, shift: np.ndarray, vectors: np.ndarray, stop: int, out: np.ndarray,
    pages: np.ndarray, page_sums: np.ndarray,
) -> None:  # fmt: skip
    """out += vectors[:, :stop] @ (columns.T - shift)[:stop], four vectors to a read of a column."""
    fours, page = len(vectors) - len(vectors) % 4, 0
    for start in range(0, stop, _TILE):
        end = min(start + _TILE, stop)
        for j in range(len(columns)):
            column, offset = columns[j, start:end], shift[j]
            for i in range(0, fours, 4):
                a, b = vectors[i, start:end], vectors[i + 1, start:end]
                c, d = vectors[i + 2, start:end], vectors[i + 3, start:end]
                sum_a = sum_b = sum_c = sum_d = 0.0
                for t in range(len(column)):
                    x = column[t] - offset
                    sum_a += x * a[t]
                    sum_b += x * b[t]
                    sum_c += x * c[t]
                    sum_d += x * d[t]
                out[i, j] += sum_a
                out[i + 1, j] += sum_b
                out[i + 2, j] += sum_c
                out[i + 3, j] += sum_d
            for i in range(fours, len(vectors)):
                a, sum_a = vectors[i, start:end], 0.0
                for t in range(len(column)):
                    sum_a += (column[t] - offset) * a[t]
                out[i, j] += sum_a
            while (page + 1) * len(columns) <= (j + 1) * len(pages):
                words, total = pages[page], np.uint64(0)
                for w in range(len(words)):
                    total += words[w]
                page_sums[page], page = total, page + 1


@kernel
def _dense_squares(
    columns: np.ndarray, shift: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for j in range(len(columns)):
        column, offset, total = columns[j], shift[j], 0.0
        for t in range(len(column)):
            x = column[t] - offset
            total += x * x * weights[t]
        out[j] += total


@kernel
def _sparse_adjoint(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    vectors: np.ndarray,
    squared: bool,
    out: np.ndarray,
) -> None:
    for i in range(len(vectors)):
        for t in range(len(indptr) - 1):
            if vectors[i, t] != 0:
                for e in range(indptr[t], indptr[t + 1]):
                    x = np.float64(data[e])
                    out[i, indices[e]] += vectors[i, t] * (x * x if squared else x)

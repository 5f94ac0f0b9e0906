"""Products of dense and sparse panels, summed over transitions."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray as Array
from scipy.sparse import csr_array

from streamtd.passes.chunk import Chunk
from streamtd.passes.td import Steps
from streamtd.system.jit import kernel
from streamtd.system.parallel import lazy

_TILE = 16  # a transposition moves squares of this side, so that both sides stay in cache


class Sparse(NamedTuple):
    """A CSR matrix, a row a state, without the cost of SciPy's checks. Entries may repeat."""

    data: Array
    indices: Array
    indptr: Array
    width: int

    @classmethod
    def of(cls, matrix: csr_array) -> "Sparse":
        indices, indptr = (np.asarray(part, np.int32) for part in (matrix.indices, matrix.indptr))
        return cls(matrix.data, indices, indptr, matrix.shape[1])

    def dense(self) -> Array:
        return csr_array(self[:3], shape=(len(self.indptr) - 1, self.width)).T.toarray(order="C")


Matrix: TypeAlias = Array | Sparse  # a dense one has a row a feature


def differences(
    panel: Matrix, actions: Array, sources: Array, chunk: Chunk, steps: Steps
) -> Matrix:
    """The weighted φ − γφ′ of the features that pair `actions[i]` with the panel's `sources[i]`."""
    if isinstance(panel, np.ndarray):
        plain = steps.decay is None and len(steps.here) == 1 and not steps.there.any()
        if plain and (steps.here == 1).all():
            return panel  # regression: NumPy sees a symmetric product, and computes half of it
        out = np.empty((len(sources), chunk.n))
        jumps = np.flatnonzero(chunk.successors != np.arange(1, chunk.n + 1))
        _dense_differences(
            panel, actions, sources, jumps, chunk.successors, steps.here, steps.there, out
        )
        return out
    slots = np.full((len(steps.here), panel.width), -1, np.int32)
    slots[actions, sources] = np.arange(len(sources))
    lengths = panel.indptr[1:] - panel.indptr[:-1]
    most = lengths[: chunk.n] @ (steps.here != 0).sum(axis=0)
    most += lengths[chunk.successors] @ (steps.there != 0).sum(axis=0)
    arrays = np.empty(most), np.empty(most, np.int32), np.zeros(chunk.n + 1, np.int32)
    _sparse_differences(*panel[:3], slots, chunk.successors, steps.here, steps.there, *arrays)
    return Sparse(*arrays, len(sources))


class Factor:
    """One side of a product: a panel's `features` (or all) on its `rows`, both in rising order."""

    def __init__(self, panel: Matrix, rows: Array, features: Array | None = None) -> None:
        self.panel, self.rows = panel, rows
        self.dense = isinstance(panel, np.ndarray)
        self._width = len(panel) if isinstance(panel, np.ndarray) else panel.width
        self.features = np.arange(self._width) if features is None else features

    @lazy
    def matrix(self) -> Array:
        """A dense factor, a row a feature."""
        assert isinstance(self.panel, np.ndarray)
        if len(self.features) == self._width and self.rows[-1] + 1 == len(self.rows):
            return self.panel[:, : len(self.rows)]
        out = np.empty((len(self.features), len(self.rows)))
        gather(self.panel, self.features, self.rows, out)
        return out

    @lazy
    def by_row(self) -> Array:
        """A dense factor, a row a transition."""
        out = np.empty((len(self.rows), len(self.features)))
        _transpose(self.panel, self.features, self.rows, out)
        return out

    @lazy
    def by_feature(self) -> tuple[Array, Array, Array]:
        """A sparse factor's values, their positions in `rows`, and where each feature's begin."""
        data, indices, indptr = self.panel[:3]
        slots = np.full(self._width, -1)
        slots[self.features] = np.arange(len(self.features))
        most = (indptr[self.rows + 1] - indptr[self.rows]).sum()
        out = np.empty(most), np.empty(most, np.int32), np.zeros(len(self.features) + 2, np.int64)
        _sort_by_feature(data, indices, indptr, self.rows, slots, *out)
        return out


class Total:
    """The running sum of leftᵀ·right, for factors of fixed features and kinds."""

    def __init__(self, left: Factor, right: Factor) -> None:
        self._flipped = left.dense and not right.dense  # a sparse entry always selects a row
        self._sum = self._scratch = np.empty(0)

    def add(self, left: Factor, right: Factor) -> None:
        if self._flipped:
            left, right = right, left
        shape, first = (len(left.features), len(right.features)), not self._sum.size
        if left.dense and first:
            self._sum, self._scratch = left.matrix @ right.matrix.T, np.empty(shape)
        elif left.dense:
            self._sum += np.matmul(left.matrix, right.matrix.T, out=self._scratch)
        else:
            self._sum = np.zeros(shape) if first else self._sum
            if right.dense:
                _add_sparse_dense(*left.by_feature, right.by_row, self._sum)
            else:
                _add_sparse_sparse(*left.by_feature, left.rows, *right.panel[:3], self._sum)

    def place(self, out: Array, rows: Array, columns: Array) -> None:
        _scatter(
            np.ascontiguousarray(self._sum.T) if self._flipped else self._sum, rows, columns, out
        )


@kernel
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """out = matrix[rows][:, columns], in one copy."""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uintp(columns[j])]


@kernel
def _scatter(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = matrix[i], out[rows[i]]
        for j in range(len(columns)):
            target[np.uintp(columns[j])] = source[j]


@kernel
def _transpose(panel: Array, features: Array, rows: Array, out: Array) -> None:
    for first in range(0, len(rows), _TILE):
        for i in range(len(features)):
            source = panel[features[i]]
            for t in range(np.uintp(first), np.uintp(min(first + _TILE, len(rows)))):
                out[t, i] = source[np.uintp(rows[t])]


@kernel
def _sort_by_feature(
    data: Array, indices: Array, indptr: Array, rows: Array, slots: Array,
    out_data: Array, out_rows: Array, starts: Array,
) -> None:  # fmt: skip
    """A counting sort. `starts` has a spare entry in front, which the second loop uses up."""
    for row in rows:
        for e in range(indptr[row], indptr[row + 1]):
            if slots[indices[e]] >= 0:
                starts[slots[indices[e]] + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for t in range(len(rows)):
        for e in range(indptr[rows[t]], indptr[rows[t] + 1]):
            slot = slots[indices[e]] + 1
            if slot:
                out_data[starts[slot]], out_rows[starts[slot]] = data[e], t
                starts[slot] += 1


@kernel
def _dense_differences(
    panel: Array, actions: Array, sources: Array, jumps: Array, successors: Array,
    here: Array, there: Array, out: Array,
) -> None:  # fmt: skip
    for i in range(len(out)):
        x, now, later, row = panel[sources[i]], here[actions[i]], there[actions[i]], out[i]
        for t in range(len(row)):  # most next states are the following row, and this vectorises
            row[t] = now[t] * x[t] - later[t] * x[t + 1]
        for t in jumps:
            row[t] = now[t] * x[t] - later[t] * x[successors[t]]


@kernel
def _sparse_differences(
    data: Array, indices: Array, indptr: Array, slots: Array, successors: Array,
    here: Array, there: Array, out_data: Array, out_indices: Array, out_indptr: Array,
) -> None:  # fmt: skip
    """A feature that is non-zero at both states gets two entries, which products add up."""
    filled = 0
    for t in range(len(successors)):
        for a in range(len(slots)):
            for row, factor in ((t, here[a, t]), (successors[t], -there[a, t])):
                if factor != 0:
                    for e in range(indptr[row], indptr[row + 1]):
                        if slots[a, indices[e]] >= 0:
                            out_indices[filled] = slots[a, indices[e]]
                            out_data[filled] = factor * data[e]
                            filled += 1
        out_indptr[t + 1] = filled


@kernel
def _add_sparse_dense(data: Array, rows: Array, starts: Array, dense: Array, out: Array) -> None:
    """The sparse side is by feature, so a row of `out` stays in cache. It gets four at a time."""
    for i in range(len(out)):
        total, e, end = out[i], starts[i], starts[i + 1]
        while e + 4 <= end:
            a, b, c, d = dense[rows[e]], dense[rows[e + 1]], dense[rows[e + 2]], dense[rows[e + 3]]
            xa, xb, xc, xd = data[e], data[e + 1], data[e + 2], data[e + 3]
            for j in range(len(total)):
                total[j] += xa * a[j] + xb * b[j] + xc * c[j] + xd * d[j]
            e += 4
        for rest in range(e, end):
            a, xa = dense[rows[rest]], data[rest]
            for j in range(len(total)):
                total[j] += xa * a[j]


@kernel
def _add_sparse_sparse(
    data: Array, positions: Array, starts: Array, rows: Array,
    other: Array, columns: Array, indptr: Array, out: Array,
) -> None:  # fmt: skip
    for i in range(len(out)):
        total = out[i]
        for e in range(starts[i], starts[i + 1]):
            x, row = data[e], rows[positions[e]]
            for f in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
                total[np.uintp(columns[f])] += x * other[f]

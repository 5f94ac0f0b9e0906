"""Products of dense and sparse panels, summed over transitions."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy.sparse import csr_array

from streamtd.jit import kernel
from streamtd.passes.chunk import Chunk
from streamtd.passes.td import Steps


def differences(
    panel: Array | csr_array, actions: Array, sources: Array, chunk: Chunk, steps: Steps
) -> Array | csr_array:
    """The weighted φ − γφ′ of the features that pair `actions[i]` with the panel's `sources[i]`."""
    if isinstance(panel, np.ndarray):
        plain = steps.decay is None and len(steps.here) == 1 and not steps.there.any()
        if (
            plain and (steps.here == 1).all()
        ):  # regression: the product is symmetric, and half as dear
            return panel[:, : chunk.n]
        out = np.empty((len(sources), chunk.n))
        jumps = np.flatnonzero(chunk.successors != np.arange(1, chunk.n + 1))
        _dense_differences(
            panel, actions, sources, jumps, chunk.successors, steps.here, steps.there, out
        )
        return out
    slots = np.full((len(steps.here), panel.shape[1]), -1, np.int32)
    slots[actions, sources] = np.arange(len(sources))
    lengths = np.diff(panel.indptr)
    most = lengths[: chunk.n].sum() + lengths[chunk.successors] @ np.count_nonzero(steps.there, 0)
    data, indices, indptr = (
        np.empty(most),
        np.empty(most, np.int32),
        np.zeros(chunk.n + 1, np.int32),
    )
    _sparse_differences(
        *_arrays(panel), slots, chunk.successors, steps.here, steps.there, data, indices, indptr
    )
    return csr_array((data, indices, indptr), shape=(chunk.n, len(sources)))


class Factor:
    """Some features on some transitions: one side of a product."""

    def __init__(self, matrix: Array | csr_array) -> None:
        self.matrix: Any = matrix
        self.dense = isinstance(matrix, np.ndarray)
        self.features = matrix.shape[0 if self.dense else 1]

    @classmethod
    def of(
        cls, panel: Array | csr_array, rows: Array | None, n: int, features: Array | None = None
    ) -> "Factor":
        """The panel's sorted `features` (or all) on `rows` (or the first n)."""
        if features is not None and len(features) == cls(panel).features:
            features = None
        if not isinstance(panel, np.ndarray):
            panel = panel[:n] if rows is None else panel[rows]
            return cls(panel if features is None else panel[:, features])
        panel = panel if features is None else panel[features]
        return cls(panel[:, :n] if rows is None else panel.take(rows, axis=1))

    @cached_property
    def by_row(self) -> Array:
        """A dense factor, with a transition's features side by side."""
        return np.ascontiguousarray(self.matrix.T)


class Total:
    """The running sum of leftᵀ·right, for factors of fixed features and kinds."""

    def __init__(self, left: Factor, right: Factor) -> None:
        self._flipped = left.dense and not right.dense  # a sparse entry always selects a row
        shape = left.features, right.features
        self._sum = np.zeros(shape[::-1] if self._flipped else shape)
        self._scratch = np.empty(shape) if left.dense and right.dense else None

    def add(self, left: Factor, right: Factor) -> None:
        if self._flipped:
            left, right = right, left
        if left.dense:
            self._sum += np.matmul(left.matrix, right.matrix.T, out=self._scratch)
        elif right.dense:
            _add_sparse_dense(*_arrays(left.matrix.tocsc()), right.by_row, self._sum)
        else:
            _add_sparse_sparse(*_arrays(left.matrix.tocsc()), *_arrays(right.matrix), self._sum)

    def matrix(self) -> Array:
        return self._sum.T if self._flipped else self._sum


def crossing(rows: Array, columns: Array) -> tuple:
    """The index of a submatrix, with a slice for a run of columns, which copies much faster."""
    if len(columns) and (np.diff(columns) == 1).all():
        return rows, slice(columns[0], columns[-1] + 1)
    return rows[:, None], columns


def _arrays(matrix: Any) -> tuple[Array, Array, Array]:
    indices, indptr = (np.asarray(part, np.int32) for part in (matrix.indices, matrix.indptr))
    return matrix.data, indices, indptr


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
    """The sparse side is by feature, so a row of `out` stays in cache, and gets four rows a time."""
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
    data: Array, rows: Array, starts: Array, other: Array, columns: Array, indptr: Array, out: Array
) -> None:
    for i in range(len(out)):
        total = out[i]
        for e in range(starts[i], starts[i + 1]):
            x = data[e]
            for f in range(np.uintp(indptr[rows[e]]), np.uintp(indptr[rows[e] + 1])):
                total[np.uintp(columns[f])] += x * other[f]

"""Linear systems on subsets of a block's features."""

import numpy as np
from scipy.linalg import lstsq
from scipy.linalg.lapack import dgecon, dgetrf, dgetrs

from streamtd.passes.products import gather
from streamtd.system.jit import kernel

_SINGULAR = 1e-11  # reciprocal condition number
_SAFE_PIVOT = 1e-4  # with none smaller, the estimate of that number is not worth its time
_ACCURATE = 1e-12  # relative residual; with more, the reused factors were ill-conditioned
_WORTH_REUSING = 100  # features; fewer are quicker to factorise again
_MOST_CHANGED = 0.15  # of the factorised features; beyond it, a new factorisation is quicker


class Factors:
    """The LU factors of a matrix, which is overwritten. Check `regular` before `solve`."""

    def __init__(self, matrix: np.ndarray, singular: float = _SINGULAR) -> None:
        self._sizes = _equilibrate(matrix)[:, None]
        self._factors, self._order, failed = dgetrf(matrix.T, overwrite_a=True)
        self.regular = not failed and (
            np.abs(self._factors.diagonal()).min() > _SAFE_PIVOT
            or dgecon(self._factors, np.sqrt(len(matrix)))[0] > singular  # about the scaled norm
        )

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return dgetrs(self._factors, self._order, columns / self._sizes, trans=1)[0] / self._sizes


class Systems:
    """Solves A[S, S]·x = y for one set S after another, reusing the factors of a similar set."""

    def __init__(self) -> None:
        self._factors: Factors | None = None
        self._factored = np.zeros(0, np.int64)
        self.residual = np.zeros(0)  # y − A·x of the last solve, on the whole block

    def solve(self, matrix: np.ndarray, chosen: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """x, zero outside `chosen`, or None if the system is singular. x and y span the block.

        The block may grow between calls, but its features must keep their places.
        """
        x, self.residual = np.zeros(len(y)), y
        if not len(chosen):
            return x
        member = np.zeros(len(y), np.int8)
        member[chosen] += 1
        member[self._factored] += 2
        added, removed = np.flatnonzero(member == 1), np.flatnonzero(member[self._factored] == 2)
        similar = len(added) + len(removed) <= _MOST_CHANGED * len(self._factored)
        if (
            similar
            and len(chosen) >= _WORTH_REUSING
            and self._bordered(matrix, added, removed, y, x)
        ):
            self.residual = y - matrix @ x
            if np.abs(self.residual[chosen]).max() <= _ACCURATE * np.abs(y).max():
                return x
        self._factors = None  # free its memory first
        self._factors = Factors(submatrix(matrix, chosen, chosen))
        self._factored = chosen if self._factors.regular else chosen[:0]
        x[:] = 0
        if not self._factors.regular:
            return None
        x[chosen] = self._factors.solve(y[chosen, None])[:, 0]
        self.residual = y - matrix @ x
        return x

    def _bordered(
        self,
        matrix: np.ndarray,
        added: np.ndarray,
        removed: np.ndarray,
        y: np.ndarray,
        x: np.ndarray,
    ) -> bool:
        """Border the factored system with the added features, and hold the removed ones at zero."""
        assert self._factors is not None
        old, count = self._factored, len(added)
        border = np.zeros((len(old), count + len(removed) + 1), order="F")
        border[:, :count], border[:, -1] = submatrix(matrix, old, added), y[old]
        border[removed, count + np.arange(len(removed))] = 1
        solved = self._factors.solve(border)
        schur = -np.r_[submatrix(matrix, added, old) @ solved, solved[removed]]
        schur[:count, :count] += submatrix(matrix, added, added)
        schur[:count, -1] += y[added]
        dependent = np.abs(schur.diagonal()[:count]) <= 1e-6 * np.abs(matrix[added, added])
        extra = None if dependent.any() else solve_regular(schur[:, :-1].copy(), schur[:, -1], 1e-8)
        if extra is not None:
            x[old], x[added] = solved[:, -1] - solved[:, :-1] @ extra, extra[:count]
            x[old[removed]] = 0
        return extra is not None


def submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), len(columns)))
    gather(np.ascontiguousarray(matrix), rows, columns, out)
    return out


def solve_regular(
    matrix: np.ndarray, b: np.ndarray, singular: float = _SINGULAR
) -> np.ndarray | None:
    """The solution of A·x = b, or None if A is singular to working accuracy. A is overwritten."""
    if not len(b):
        return np.zeros(0)
    factors = Factors(matrix, singular)
    return factors.solve(b[:, None])[:, 0] if factors.regular else None


def solve_any(matrix: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The solution of A·x = b or, for a singular A, the smallest least-squares one."""
    solution = solve_regular(matrix.copy(), b)
    if solution is not None:
        return solution
    sizes = _equilibrate(scaled := matrix.copy())
    return lstsq(scaled, b / sizes, cond=1e-13, lapack_driver="gelsy", overwrite_a=True)[0] / sizes


def _equilibrate(matrix: np.ndarray) -> np.ndarray:
    """Scale A to a unit diagonal in place, so that features' units do not look like singularity."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    sizes[sizes <= 1e-12 * sizes.max()] = sizes.max() or 1.0
    _scale(matrix, 1 / sizes)
    return sizes


@kernel
def _scale(matrix: np.ndarray, factors: np.ndarray) -> None:
    for i in range(len(matrix)):
        row, factor = matrix[i], factors[i]
        for j in range(len(row)):
            row[j] *= factor * factors[j]

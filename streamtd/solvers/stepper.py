"""The path stepper behind LARS-TD, Lemke's method and LARQ.

It follows the fixed points of c = b + t·b_slope − A·w, |c| ≤ beta + t·beta_slope, as t falls to a
target. The unknowns are t and the active weights. The equations are the active features' tight
bounds and one more, the pin: the bound or weight that reached zero at the last knot. Releasing the
pin gives the next direction. Since t is an unknown like the others, the system stays regular where
A is singular on the support (t stands still) and at a fold (t turns back up).
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri

from streamtd.solvers import stepping

_BATCH = 128  # knots a kernel call, so that Ctrl-C is heard


class End(Enum):
    """Why a curve stopped."""

    TARGET = stepping.TARGET
    RAY = stepping.RAY
    PAUSED = stepping.PAUSED
    SINGULAR = stepping.STALE


@dataclass(frozen=True)
class Homotopy:
    """A family of block problems in t. `unit` is the size of c, which sets the tolerances."""

    matrix: np.ndarray
    b: np.ndarray
    features: np.ndarray  # their numbers in the dictionary, which break ties
    unit: float
    beta: float = 0.0
    beta_slope: float = 1.0
    b_slope: np.ndarray | None = None


class Knots(NamedTuple):
    """Points of a curve. At each, feature `changed` took `sign` (0: it left); -1 at the target."""

    t: np.ndarray
    weights: np.ndarray
    changed: np.ndarray
    sign: np.ndarray


class Stepper:
    """A point on the curve, with the inverse of its system, updated and downdated at each knot.

    `pin` is the feature that changed at this point, or -1 to set off towards smaller t.
    """

    def __init__(
        self, family: Homotopy, t: float, weights: np.ndarray, signs: np.ndarray, pin: int = -1
    ) -> None:
        n = len(family.b)
        self.family = family
        self.weights, self.signs = weights.astype(float), signs.astype(float)
        self._columns = np.ascontiguousarray(family.matrix.T)
        self._b_slope = np.zeros(n) if family.b_slope is None else family.b_slope
        self._sizes = feature_sizes(family.matrix)
        self._perturbation = np.log(family.features + np.pi)
        self._t = np.array([t], float)
        self._support = np.zeros(n + 1, np.int64)  # from position 1; position 0 is t and the pin
        active = np.flatnonzero(signs)
        self._support[: len(active) + 1] = [pin, *active]
        self._count = np.array([len(active)])
        self._inverse = np.empty((0, 0))
        self._direction = np.zeros(n + 1)
        self._c = np.empty(n)
        self._stale = True

    @property
    def t(self) -> float:
        return float(self._t[0])

    def ray(self) -> tuple[float, np.ndarray]:
        """The rates of t and of the weights along the ray on which the curve ended."""
        p, rates = self._count[0], np.zeros(len(self.weights))
        rates[self._support[1 : p + 1]] = self._direction[1 : p + 1]
        return float(self._direction[0]), rates

    def advance(self, target: float, most: int = _BATCH) -> tuple[Knots, End]:
        """Pass up to `most` knots."""
        family, n, most = self.family, len(self.weights), min(most, _BATCH)
        knots = Knots(np.empty(most), np.empty((most, n)), np.empty(most, np.int64), np.empty(most))
        done, end = 0, End.SINGULAR
        while end is End.SINGULAR:
            fresh = self._stale
            if fresh and not self._refactor():
                break
            done, status = stepping.advance(
                self._columns, self._b_slope, self._sizes, self._perturbation,
                float(family.beta), float(family.beta_slope), float(family.unit), float(target),
                self._t, self.weights, self._c, self.signs, self._support, self._count,
                self._inverse, self._direction, fresh, done, *knots,
            )  # fmt: skip
            end = End(status)
            self._stale = end is End.SINGULAR
        return Knots(*(part[:done] for part in knots)), end

    def _refactor(self) -> bool:
        family, p = self.family, int(self._count[0])
        self._c[:] = family.b + self.t * self._b_slope - family.matrix @ self.weights
        rows, pin = self._support[: p + 1], self._support[0]
        signs = self.signs[rows]
        pinned_weight = pin >= 0 and signs[0] != 0
        if not pinned_weight:
            signs[0] = np.copysign(1, self._c[pin])
        system = np.empty((p + 1, p + 1))
        system[:, 0] = family.beta_slope - signs * self._b_slope[rows]
        system[:, 1:] = signs[:, None] * family.matrix[rows][:, rows[1:]]
        if pin < 0:
            system[0] = np.r_[-1.0, np.zeros(p)]
        elif pinned_weight:
            system[0] = np.r_[0.0, signs[0] * (rows[1:] == pin)]
        row_sizes = np.maximum(np.abs(system).max(axis=1), np.finfo(float).tiny)
        factors, order, singular = dgetrf(system / row_sizes[:, None])
        if singular:
            return False
        room = min(len(self._support), 2 * p + 256)
        self._inverse = np.empty((room, room))
        self._inverse[: p + 1, : p + 1] = dgetri(factors, order, lwork=64 * (p + 1))[0] / row_sizes
        return bool(np.isfinite(self._inverse[: p + 1, : p + 1]).all())


def feature_sizes(matrix: np.ndarray) -> np.ndarray:
    """Positive s with |A[i, j]| about s[i]·s[j], so that tolerances follow each feature's units."""
    entries = np.abs(matrix)
    largest = np.maximum(entries.max(axis=0), entries.max(axis=1))
    overall = np.sqrt(largest.max()) or 1.0
    return np.maximum(np.maximum(np.sqrt(entries.diagonal()), largest / overall), 1e-100 * overall)

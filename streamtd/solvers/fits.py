"""What solvers return, in the problem's scaled units, and the certificate that goes with it."""

from typing import NamedTuple

import numpy as np

CERTIFIED = 1e-8  # no result leaves the library with a larger violation
_TIE_GRID = 1e9  # strengths are compared on a grid, so that round-off never decides a working set


class Fit(NamedTuple):
    """Weights on their support, checked against all features."""

    features: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    beta: float
    l2: float
    violation: float
    steps: int  # features that entered or left on the way here
    candidates: np.ndarray  # the inactive features with the largest |c|, strongest first
    strengths: np.ndarray  # their |c|

    def on(self, features: np.ndarray) -> np.ndarray:
        """The weights, spread over a superset of the support."""
        weights = np.zeros(len(features))
        weights[positions(self.features, features)] = self.weights
        return weights


class Stretch(NamedTuple):
    """Consecutive knots of a path, with (knots, features) weights."""

    features: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray
    betas: np.ndarray
    violations: np.ndarray
    changed: np.ndarray  # the feature that entered or left at each knot, or -1
    signs: np.ndarray  # the sign that it took; 0 if it left

    def first(self, count: int) -> "Stretch":
        """The first knots, without the features that they never use."""
        used = self.weights[:count].any(axis=0)
        rest = (part[:count] for part in self[2:])
        return Stretch(self.features[used], self.weights[:count, used], *rest)


class Stuck(Exception):
    """No fixed point was found. `trail` is the certified part of the path, with the ridge `l2`."""

    def __init__(self, reason: str, l2: float, trail: list[Stretch] | None = None) -> None:
        super().__init__(reason)
        self.l2, self.trail = l2, trail or []


def positions(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each wanted feature stands among others, in any order, that include it."""
    order = np.argsort(among)
    return order[np.searchsorted(among, wanted, sorter=order)]


def support_of(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features with a non-zero weight, in rising order, and those weights."""
    used = np.flatnonzero(weights)
    used = used[np.argsort(features[used])]
    return features[used], weights[used]


def breaches(c: np.ndarray, weights: np.ndarray, beta: float | np.ndarray) -> np.ndarray:
    """By how much each feature breaks its fixed-point condition; negative if it has room."""
    return np.where(weights, np.abs(c - beta * np.sign(weights)), np.abs(c) - beta)


def strongest(strengths: np.ndarray, count: int, unit: float) -> np.ndarray:
    """The positions of the `count` largest strengths, largest first; ties go to the lowest.

    Negative strengths are left out.
    """
    cut = 0.0
    if count < len(strengths):
        # The best of a sample bounds the cut from below, which spares a partition of all k.
        sample = strengths[:: max(1, len(strengths) // (64 * count))]
        cut = max(np.partition(sample, -count)[-count] - 2 * unit / _TIE_GRID, 0.0)
    near = np.flatnonzero(strengths >= cut)
    levels = np.rint(strengths[near] * (-_TIE_GRID / unit))
    if count < len(near):
        last = np.partition(levels, count - 1)[count - 1]
        kept = np.r_[np.flatnonzero(levels < last), np.flatnonzero(levels == last)[:count]]
        near, levels = near[kept], levels[kept]
    return near[np.argsort(levels, kind="stable")[:count]]

"""The fixed point of a small dense block: block principal pivoting, with Lemke's method behind."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamtd.solvers.fits import strongest
from streamtd.solvers.stepper import End, Homotopy, Stepper
from streamtd.solvers.systems import Systems

_SLACK = 1e-11  # of the size of c
_PATIENCE = 5  # block exchanges in a row that may fail to reduce the number of breaches
_FEW = 64  # features, for which other ways to break ties are worth a try
_TIE_MODULUS = 2**31 - 1
_TIE_ORDERS = (1, _TIE_MODULUS - 1, 1327217885, 820265763, 889516852, 1572067139)


class Solved(NamedTuple):
    """The weights, or None if no fixed point was found, and the features that entered or left."""

    weights: np.ndarray | None
    steps: int


def block_pivoting(block: Homotopy, beta: float, start: np.ndarray, systems: Systems) -> Solved:
    """Guess the signs, solve, and exchange every feature that breaks its condition.

    A few solves suffice when features are far from collinear. It gives up otherwise.
    """
    matrix, b, slack = block.matrix, block.b, _SLACK * block.unit
    signs, fewest, patience = np.sign(start), len(b) + 1, _PATIENCE
    steps = 0
    while (weights := systems.solve(matrix, np.flatnonzero(signs), b - beta * signs)) is not None:
        c = systems.residual  # on the inactive features
        leaving = (signs * weights < 0) & (beta > 0)
        entering = (signs == 0) & (np.abs(c) > beta + slack)
        breaches = int(np.count_nonzero(leaving | entering))
        if not breaches:
            # A weight that is zero but for round-off belongs to a tie, not to the support.
            small = np.flatnonzero((signs != 0) & (np.abs(weights * matrix.diagonal()) < slack))
            effects = np.abs(weights[small] * matrix[:, small]).max(axis=0)
            weights[small[effects < 1e-3 * slack]] = 0
            return Solved(weights, steps)
        fewest, patience = (breaches, _PATIENCE) if breaches < fewest else (fewest, patience - 1)
        if patience < 0:
            break
        # Too many newcomers at once overshoot, and make the next system dearer as well.
        most = 32 + int(np.count_nonzero(signs)) // 2
        entering = strongest(np.where(entering, np.abs(c), -1), most, block.unit)
        signs[leaving], signs[entering] = 0, np.sign(c[entering])
        steps += int(np.count_nonzero(leaving)) + len(entering)
    return Solved(None, 0)


def lemke(block: Homotopy, beta: float, start: np.ndarray, systems: Systems) -> Solved:
    """Follow a curve of fixed points from `start`, and failing that from zero."""
    steps, active = 0, np.flatnonzero(start)
    if len(active) and beta > 0 and systems.solve(block.matrix, active, block.b) is not None:
        # Bend b until `start` is a fixed point, then let it spring back.
        c = block.b - block.matrix @ start
        largest = np.abs(c[start == 0]).max(initial=0)
        wanted = np.where(start, beta * np.sign(start), c * beta / max(1.05 * largest, beta))
        bent = replace(block, beta=beta, beta_slope=0.0, b_slope=wanted - c)
        weights, steps = _follow(Stepper(bent, 1.0, start, np.sign(start)), 0.0, 3)
        if weights is not None:
            return Solved(weights, steps)
    zero, top = np.zeros(len(start)), np.abs(block.b).max()
    if beta >= top:
        return Solved(zero, steps)
    # With exact ties, whether the curve ends on a ray can depend on how they are broken.
    tied = len(np.unique(np.abs(block.b))) < len(zero) <= _FEW
    for stride in _TIE_ORDERS if tied else _TIE_ORDERS[:1]:
        reordered = replace(block, features=(block.features + 1) * stride % _TIE_MODULUS)
        weights, more = _follow(Stepper(reordered, top, zero, zero), beta, 6)
        steps += more
        if weights is not None:
            break
    return Solved(weights, steps)


def _follow(stepper: Stepper, target: float, knots_a_feature: int) -> Solved:
    """The curve's end, unless it is long: the exact path, which comes next, has more patience."""
    steps, widest, end = 0, 0, End.PAUSED
    while end is End.PAUSED and steps < knots_a_feature * (widest + 100):
        knots, end = stepper.advance(target)
        steps += int(np.count_nonzero(knots.changed >= 0))
        widest = max(widest, int(np.count_nonzero(stepper.signs)))
    return Solved(stepper.weights if end is End.TARGET else None, steps)

"""The fixed point of a small dense block: block principal pivoting, with Lemke's method behind."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq
from scipy.linalg.lapack import dgecon, dgetrf, dgetrs

from streamtd.solvers.stepper import End, Homotopy, Stepper

_SLACK = 1e-11  # of the size of c
_SINGULAR = 1e-11  # reciprocal condition number
_PATIENCE = 2  # block exchanges in a row that may fail to reduce the number of breaches
_FEW = 64
_TIE_MODULUS = 2**31 - 1
_TIE_ORDERS = (1, _TIE_MODULUS - 1, 1327217885, 820265763, 889516852, 1572067139)


class Solved(NamedTuple):
    """The weights, or None if no fixed point was found, and the features that entered or left."""

    weights: np.ndarray | None
    steps: int


def step_limit(support: int) -> int:
    """A path with more knots than this is taken to have no end."""
    return 1000 + 20 * support


def block_pivoting(block: Homotopy, beta: float, start: np.ndarray) -> Solved:
    """Guess the signs, solve, and exchange every feature that breaks its condition.

    A few factorisations suffice when features are far from collinear. It gives up otherwise.
    """
    matrix, b, slack = block.matrix, block.b, _SLACK * block.unit
    signs, steps, fewest, patience = np.sign(start), 0, len(b) + 1, _PATIENCE
    while True:
        active, weights = np.flatnonzero(signs), np.zeros(len(b))
        inner, inner_b = _restricted(block, active)
        solution = solve_regular(inner, inner_b - beta * signs[active])
        if solution is None:
            return Solved(None, 0)
        weights[active] = solution
        c = b - matrix @ weights
        leaving = (signs * weights < 0) & (beta > 0)
        entering = (signs == 0) & (np.abs(c) > beta + slack)
        breaches = int(np.count_nonzero(leaving | entering))
        if not breaches:
            # A weight that is zero but for round-off belongs to a tie, not to the support.
            weights[np.abs(weights) * np.abs(matrix).max(axis=0) < 1e-3 * slack] = 0
            return Solved(weights, steps)
        fewest, patience = (breaches, _PATIENCE) if breaches < fewest else (fewest, patience - 1)
        if patience < 0:
            return Solved(None, 0)
        signs[leaving], signs[entering] = 0, np.sign(c[entering])
        steps += breaches


def lemke(block: Homotopy, beta: float, start: np.ndarray) -> Solved:
    """Follow a curve of fixed points from `start`, and failing that from zero."""
    steps, active = 0, np.flatnonzero(start)
    if len(active) and beta > 0 and solve_regular(*_restricted(block, active)) is not None:
        # Bend b until `start` is a fixed point, then let it spring back.
        c = block.b - block.matrix @ start
        strongest = np.abs(c[start == 0]).max(initial=0)
        wanted = np.where(start, beta * np.sign(start), c * beta / max(1.05 * strongest, beta))
        bent = replace(block, beta=beta, beta_slope=0.0, b_slope=wanted - c)
        weights, steps = _follow(Stepper(bent, 1.0, start, np.sign(start)), 0.0)
        if weights is not None:
            return Solved(weights, steps)
    zero, top = np.zeros(len(start)), np.abs(block.b).max()
    if beta >= top:
        return Solved(zero, steps)
    # With exact ties, whether the curve ends on a ray can depend on how they are broken.
    tied = len(np.unique(np.abs(block.b))) < len(zero) <= _FEW
    for stride in _TIE_ORDERS if tied else _TIE_ORDERS[:1]:
        reordered = replace(block, features=(block.features + 1) * stride % _TIE_MODULUS)
        weights, more = _follow(Stepper(reordered, top, zero, zero), beta)
        steps += more
        if weights is not None:
            break
    return Solved(weights, steps)


def _restricted(block: Homotopy, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return block.matrix[active][:, active], block.b[active]


def _follow(stepper: Stepper, target: float) -> Solved:
    steps, widest, end = 0, 0, End.PAUSED
    while end is End.PAUSED and steps < step_limit(widest):
        knots, end = stepper.advance(target)
        steps += int(np.count_nonzero(knots.changed >= 0))
        widest = max(widest, int(np.count_nonzero(stepper.signs)))
    return Solved(stepper.weights if end is End.TARGET else None, steps)


def solve_regular(matrix: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    """The solution of A·x = b, or None if A is singular to working accuracy. A is overwritten."""
    if not len(b):
        return np.zeros(0)
    sizes = _equilibrate(matrix)
    norm = np.abs(matrix).sum(axis=1).max()
    factors, order, singular = dgetrf(matrix.T, overwrite_a=True)
    if singular or not dgecon(factors, norm)[0] > _SINGULAR:
        return None
    return dgetrs(factors, order, b / sizes, trans=1)[0] / sizes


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
    matrix /= sizes
    matrix /= sizes[:, None]
    return sizes

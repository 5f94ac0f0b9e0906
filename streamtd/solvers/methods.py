"""The evaluation methods by name, and the ridge that rescues one which finds no fixed point."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from streamtd.solvers.fits import Fit, Stretch, Stuck
from streamtd.solvers.lars import lars
from streamtd.solvers.lctd import lctd
from streamtd.solvers.lstd import lstd, omp
from streamtd.solvers.working_set import WorkingSet

Result = TypeVar("Result")

METHODS = ("lctd", "lars", "lstd", "omp")


def fixed_point(
    method: str, working: WorkingSet, beta: float, l2: float, start: Fit, most_active: int | None
) -> tuple[Fit, list[Stretch]]:
    """The method's certified answer and, from LARS-TD, its path. Raises Stuck.

    LC-TD starts from `start`; the others start from zero.
    """
    if method == "lstd":
        return lstd(working, l2), []
    if method == "omp":
        return omp(working, beta, l2, start._replace(features=start.features[:0]), most_active), []
    if method == "lctd":
        try:
            (fit,) = lctd(working, beta, l2, [start], most_active=most_active)
            if most_active is None or len(fit.features) <= most_active:
                return fit, []
        except Stuck:
            pass  # only the path from zero, proved against all features, can confirm a failure
    fit, trail = lars(working, beta, l2, start, most_active)
    return fit, trail if method == "lars" else []


def with_ridge(
    attempt: Callable[[float], Result], l2: float, ladder: Callable[[], Iterable[float]]
) -> Result:
    """The attempt at `l2`, or else at the first rung of the ladder that works.

    If none does, the first attempt's Stuck is raised.
    """
    try:
        return attempt(l2)
    except Stuck:
        for rung in ladder():
            try:
                return attempt(rung)
            except Stuck:
                continue
        raise


def rungs_above(ladder: np.ndarray, l2: float) -> list[float]:
    """The ladder's ridges beyond l2. The margin skips l2's own rung despite round-off."""
    return ladder[ladder > 1.5 * l2].tolist()

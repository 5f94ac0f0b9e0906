"""Choosing beta for policy evaluation, by cross-validation. See docs/choosing-beta.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamtd.errors import TooLargeError
from streamtd.learning.one_beta import final_model, refitted, ridges_above, solve_at
from streamtd.learning.session import Session
from streamtd.model import Model
from streamtd.passes.held_out import HeldOut
from streamtd.passes.problem import Problem
from streamtd.solvers.fits import Fit, Stuck
from streamtd.solvers.folds import SMALL, FoldSolver, Point
from streamtd.solvers.lars import lars
from streamtd.solvers.methods import with_ridge
from streamtd.solvers.working_set import WorkingSet

GRID = np.geomspace(1, 1e-5, 41)  # in beta_max
_USUAL_POINTS = 25  # down to 1e-3
_HUGE = 300  # from here on, one more point may cost as much as all before it
_GAIN = 0.1  # of the score: less than this is not worth going on for
_MOST_MISSES = 6  # grid points with no fixed point that are passed over
_DAMPING = 0.1  # of the candidates' mean variance


class _CappedError(Exception):
    def __str__(self) -> str:
        return "it needs more features than max_active allows"


def solve_choosing_beta(session: Session) -> Model:
    """The model at the beta with the best out-of-fold score."""
    fits, scores = _search(session)
    session.tables["selection"] = {
        "beta": np.array([fit.beta for fit in fits]),
        "score": scores,
        "active": np.array([len(fit.features) for fit in fits]),
    }
    chosen = fits[_best(scores)]
    if session.method == "lars":
        return solve_at(session, chosen.beta, chosen.l2)
    try:
        chosen = refitted(session, WorkingSet(session.problem, session.journal), chosen)
    except Stuck as stuck:
        raise session.failure(stuck, chosen.beta, session.path_of_fits(fits)) from None
    return final_model(session, chosen._replace(steps=fits[-1].steps), session.path_of_fits(fits))


def _search(session: Session) -> tuple[list[Fit], np.ndarray]:
    """The certified fits down the grid, as far as it pays to go, and their scores."""
    problem, settings = session.problem, session.settings
    origin = session.origin._replace(l2=settings.l2 or 0.0)
    fits, scores = [origin], np.zeros(1)
    if not problem.beta_max:
        return fits, scores
    solver = FoldSolver(problem, session.journal, origin, session.method, settings.refit)
    if not solver.folds:
        session.note("the log is too short to choose beta from, so no feature is used; give beta")
        return fits, scores
    last, candidates, misses = solver.first, [solver.first.folds], 0
    for beta in (GRID[1:] * problem.beta_max).tolist():
        improving = _best(scores) == len(scores) - 1
        try:
            last = _next_point(session, solver, beta, last, improving)
        except (Stuck, _CappedError, TooLargeError) as limit:
            if isinstance(limit, Stuck):
                # Off policy, a beta with no fixed point often has smaller ones that do.
                if len(last.fit.features) <= SMALL and (misses := misses + 1) <= _MOST_MISSES:
                    continue
                if len(fits) == 1:
                    raise session.failure(limit, beta) from None
            if improving:
                session.note(f"a beta below {fits[-1].beta:.3g} may be better, but {limit}")
            break
        fits.append(last.fit)
        candidates.append(solver.candidates(last))
        scores = session.journal.remember(partial(_score, problem, solver.folds, candidates))
        if _enough(scores, [len(fit.features) for fit in fits]):
            break
    return fits, scores


def _next_point(
    session: Session, solver: FoldSolver, beta: float, last: Point, improving: bool
) -> Point:
    """The point at beta, or at the larger beta where `max_active` is reached."""
    most, active = session.settings.max_active, len(last.fit.features)
    if most is not None and active >= most:
        raise _CappedError
    # A ridge that one beta needed would bias the smaller ones, but failing is slow when p is large.
    l2 = solver.first.fit.l2 if active <= SMALL else last.fit.l2
    point = with_ridge(
        lambda ridge: solver.solve(beta, ridge, last, most),
        l2,
        lambda: ridges_above(session, l2) if improving or active <= SMALL else [],
    )
    if most is None or len(point.fit.features) <= most:
        return point
    working = WorkingSet(session.problem, session.journal)
    fit, _ = lars(working, beta, point.fit.l2, session.origin, most)
    if fit.beta >= last.fit.beta * (1 - 1e-9):
        raise _CappedError
    return Point(fit, solver.solve(fit.beta, fit.l2, last, most).folds)


def _score(problem: Problem, folds: Sequence[int], fits: Sequence[Sequence[Fit]]) -> np.ndarray:
    """Each candidate's squared out-of-fold TD error, projected on the span of all candidates."""
    sums = problem.runner.run(HeldOut(problem, folds, fits))
    values, errors = sums["values"], sums["errors"]
    total, means = values[:, 0, 0].sum(), values[:, 1:, :1] / values[:, :1, :1]
    covariance = (values[:, 1:, 1:] - means * values[:, :1, 1:]).sum(axis=0) / total
    g = (errors[:, 1:] - means * errors[:, :1]).sum(axis=0) / total
    damping = _DAMPING * np.trace(covariance) / len(fits)
    inverse = np.linalg.pinv(covariance + damping * np.eye(len(fits)), hermitian=True)
    return np.einsum("ij,ij->j", g, inverse @ g) + (errors[:, 0].sum(axis=0) / total) ** 2


def _best(scores: np.ndarray) -> int:
    """The first of the least scores, so that round-off never decides."""
    return int(np.argmax(scores <= scores.min() * (1 + 1e-6)))


def _enough(scores: np.ndarray, active: Sequence[int]) -> bool:
    """Whether the last few points gained too little. A large, growing support gets less patience.

    A point's bias shows only against later points, so cheap ones are worth having for that alone.
    """
    gained = int(np.argmax((1 - _GAIN) * scores <= scores.min()))
    idle, far = len(scores) - 1 - gained, len(scores) >= _USUAL_POINTS
    if active[-1] <= SMALL:
        return far and idle >= 8
    if active[-1] > _HUGE:
        return far or idle >= 1
    return far or (idle >= 2 and active[-1] > 2 * active[gained])

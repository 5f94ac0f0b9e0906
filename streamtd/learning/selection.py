"""Choosing beta for policy evaluation, by cross-validation. See docs/choosing-beta.md."""

import numpy as np

from streamtd.errors import TooLargeError
from streamtd.learning.candidates import Candidates, first_least
from streamtd.learning.one_beta import final_model, refitted, ridges_above, solve_at
from streamtd.learning.session import Session
from streamtd.model import Model
from streamtd.solvers.fits import Stuck
from streamtd.solvers.folds import SMALL, FoldSolver, Point
from streamtd.solvers.lars import lars
from streamtd.solvers.methods import with_ridge
from streamtd.solvers.working_set import WorkingSet

GRID = np.geomspace(1, 1e-5, 41)  # in beta_max
_USUAL_POINTS = 25  # down to 1e-3
_HUGE = 300  # from here on, one more point may cost as much as all before it
_MANY, _MANY_A_ROW = 500, 0.4  # active features, up to which an off-policy search goes on
_GAIN = 0.1  # of the score: less than this is not worth going on for
_MOST_MISSES = 6  # grid points with no fixed point that are passed over


class _CappedError(Exception):
    def __str__(self) -> str:
        return "it needs more features than max_active allows"


def solve_choosing_beta(session: Session) -> Model:
    """The model at the beta with the best out-of-fold score."""
    points = _search(session)
    fits, biased = points.fits, points.biased()
    session.tables["selection"] = {
        "beta": np.array([fit.beta for fit in fits]),
        "score": points.scores(),
        "active": np.array(points.active),
        "biased": biased,
    }
    chosen = fits[first_least(np.where(biased, np.inf, points.scores()))]
    if session.method == "lars":
        return solve_at(session, chosen.beta, chosen.l2)
    try:
        chosen = refitted(session, WorkingSet(session.problem, session.journal), chosen)
    except Stuck as stuck:
        raise session.failure(stuck, chosen.beta, session.path_of_fits(fits)) from None
    return final_model(session, chosen._replace(steps=fits[-1].steps), session.path_of_fits(fits))


def _search(session: Session) -> Candidates:
    """The certified fits down the grid, as far as it pays to go."""
    problem, settings = session.problem, session.settings
    origin = session.origin._replace(l2=settings.l2 or 0.0)
    if not problem.beta_max:
        return Candidates(session, [], origin, [])
    solver = FoldSolver(problem, session.journal, origin, session.method, settings.refit)
    last, misses = solver.first, 0
    points = Candidates(session, solver.folds, origin, last.folds)
    if not solver.folds:
        session.note("the log is too short to choose beta from, so no feature is used; give beta")
        return points
    for beta in (GRID[1:] * problem.beta_max).tolist():
        try:
            last = _next_point(session, solver, beta, last, points)
        except (Stuck, _CappedError, TooLargeError) as limit:
            if isinstance(limit, Stuck):
                # Off policy, a beta with no fixed point often has smaller ones that do.
                if len(last.fit.features) <= SMALL and (misses := misses + 1) <= _MOST_MISSES:
                    continue
                if len(points.fits) == 1:
                    raise session.failure(limit, beta) from None
            if points.improving():
                session.note(f"a beta below {last.fit.beta:.3g} may be better, but {limit}")
            break
        points.add(last.fit, solver.candidates(last))
        if _enough(session, points):
            break
    return points


def _next_point(
    session: Session, solver: FoldSolver, beta: float, last: Point, points: Candidates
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
        lambda: ridges_above(session, l2) if active <= SMALL or points.improving() else [],
    )
    if most is None or len(point.fit.features) <= most:
        return point
    working = WorkingSet(session.problem, session.journal)
    fit, _ = lars(working, beta, point.fit.l2, session.origin, most)
    if fit.beta >= last.fit.beta * (1 - 1e-9):
        raise _CappedError
    return Point(fit, solver.solve(fit.beta, fit.l2, last, most).folds)


def _enough(session: Session, points: Candidates) -> bool:
    """Whether the last few points gained too little. A large, growing support gets less patience.

    A point's bias shows only against later points, so cheap ones are worth having for that alone.
    """
    active, far = points.active[-1], len(points.fits) >= _USUAL_POINTS
    cheap = min(_MANY, _MANY_A_ROW * len(session.log)) if session.problem.td.off_policy else 0
    if not far and active <= max(SMALL, cheap):
        return False
    scores = points.scores()
    gained = int(np.argmax((1 - _GAIN) * scores <= scores.min()))
    idle = len(scores) - 1 - gained
    if active <= SMALL:
        return idle >= 8
    if active > _HUGE:
        return far or idle >= 1
    return far or (idle >= 2 and active > 2 * points.active[gained])

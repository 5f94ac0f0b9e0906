"""Choosing beta for policy evaluation, by cross-validation. See docs/choosing-beta.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamtd.errors import TooLargeError
from streamtd.model import Model
from streamtd.one_beta import final_model, refitted, ridges_above, solve_at
from streamtd.passes.held_out import HeldOut
from streamtd.passes.problem import Problem
from streamtd.session import Session
from streamtd.solvers.fits import Fit, Stuck
from streamtd.solvers.folds import FoldSolver, Point
from streamtd.solvers.methods import with_ridge
from streamtd.solvers.working_set import WorkingSet

GRID = np.geomspace(1, 1e-3, 25)  # in beta_max
_DAMPING = 0.1  # of the candidates' mean variance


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
    solver = FoldSolver(problem, session.journal, origin, greedy=session.method == "omp")
    if not solver.folds:
        session.note("the log is too short to choose beta from, so no feature is used; give beta")
        return fits, scores
    point, candidates = solver.first, [solver.first.folds]
    for beta in (GRID[1:] * problem.beta_max).tolist():
        improving = _best(scores) == len(scores) - 1
        try:
            point = _next_point(session, solver, beta, point, improving)
        except (Stuck, TooLargeError) as limit:
            if improving:
                session.note(f"a beta below {fits[-1].beta:.3g} may be better, but {limit}")
            break
        fits.append(point.fit)
        candidates.append(solver.refitted_folds(point) if settings.refit else point.folds)
        scores = session.journal.remember(partial(score, problem, solver.folds, candidates))
        if _enough(scores, [len(fit.features) for fit in fits]):
            break
    return fits, scores


def _next_point(
    session: Session, solver: FoldSolver, beta: float, last: Point, improving: bool
) -> Point:
    """Raises Stuck. A ridge is only worth its search while the score still improves."""
    most, l2 = session.settings.max_active, last.fit.l2
    point = with_ridge(
        lambda ridge: solver.solve(beta, ridge, last, most),
        l2,
        lambda: ridges_above(session, l2) if improving else [],
    )
    if most is not None and len(point.fit.features) > most:
        raise Stuck("it needs more features than max_active allows", l2)
    return point


def score(problem: Problem, folds: Sequence[int], fits: Sequence[Sequence[Fit]]) -> np.ndarray:
    """Each candidate's squared out-of-fold TD error, projected on the span of all candidates."""
    sums = problem.runner.run(HeldOut(problem, folds, fits, problem.td.trace))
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
    best = _best(scores)
    return len(scores) - best > 3 and active[-1] > 2 * active[best] + 10

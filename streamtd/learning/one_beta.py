"""Policy evaluation at one beta, with a ridge if there is no fixed point without one."""

import numpy as np

from streamtd.diagnostics.attaching import diagnosed
from streamtd.learning.session import Session
from streamtd.model import Model
from streamtd.path import Path
from streamtd.solvers.fits import Fit, Stretch, Stuck
from streamtd.solvers.lstd import refit
from streamtd.solvers.methods import fixed_point, rungs_above, with_ridge
from streamtd.solvers.working_set import WorkingSet

_LADDER = 0.01 / 4.0 ** np.arange(6, -1, -1)  # ridges, in the largest mean square of a feature


def solve_at(session: Session, beta: float, l2: float) -> Model:
    """The session's method at beta, with the ridge `l2` or the least larger one that works."""
    settings, method, start = session.settings, session.method, session.start()
    working = WorkingSet(session.problem, session.journal)

    def attempt(ridge: float) -> tuple[Fit, list[Stretch]]:
        if beta >= session.problem.beta_max:
            return session.origin._replace(beta=beta, l2=ridge), []
        fit, trail = fixed_point(method, working, beta, ridge, start, settings.max_active)
        return refitted(session, working, fit), trail

    try:
        fit, trail = with_ridge(attempt, l2, lambda: ridges_above(session, l2))
    except Stuck as stuck:
        raise session.failure(stuck, beta) from None
    if fit.beta > beta:
        session.note(f"stopped at beta = {fit.beta:.3g}, to keep to max_active")
    return final_model(
        session, fit, session.path_of_knots(trail, fit.l2) if method == "lars" else None
    )


def ridges_above(session: Session, l2: float) -> list[float]:
    """The ridges to try when there is no fixed point at `l2`. One that the user gave is kept to."""
    if session.settings.l2 is not None:
        return []
    return rungs_above(_LADDER * session.problem.diagonal().max(), l2)


def refitted(session: Session, working: WorkingSet, fit: Fit) -> Fit:
    """LSTD on the fit's support if `refit` asks for that, and otherwise the fit. Raises Stuck."""
    if session.settings.refit and session.method in ("lctd", "lars"):
        return refit(working, fit.features, fit.beta, fit.l2)._replace(steps=fit.steps)
    return fit


def final_model(session: Session, fit: Fit, path: Path | None) -> Model:
    """The model that `solve` returns."""
    if fit.l2 != (session.settings.l2 or 0.0):
        session.note(f"no fixed point was found without a ridge, so l2 = {fit.l2:.3g} was added")
    model = session.model(
        fit, path, refit=session.settings.refit, off_policy=session.problem.td.off_policy
    )
    return diagnosed(session, model, fit)

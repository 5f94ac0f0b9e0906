"""Learning a better policy from a fixed log: LSPI, LC-MPI and LARQ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtd.diagnostics.attaching import diagnosed
from streamtd.errors import TooLargeError
from streamtd.learning.evaluation import require_dense_lstd
from streamtd.learning.policy_choice import MANY_FEATURES, ByBellmanError, ByRollouts, Judge
from streamtd.learning.policy_loop import Iterate, PolicyIteration, first_ridge
from streamtd.learning.session import Session, open_session
from streamtd.model import Model
from streamtd.passes.policies import FirstAction
from streamtd.passes.problem import NONE
from streamtd.path import Path
from streamtd.settings import Settings, require_choice, require_count, require_number
from streamtd.solvers.fits import Stuck
from streamtd.solvers.larq import larq
from streamtd.solvers.methods import METHODS
from streamtd.store.log import Data, Log

GRID = 10 ** (-np.arange(1, 13) / 3)  # in beta_max


def control(
    data: Data,
    features: Any = None,
    *,
    gamma: float,
    method: str = "lcmpi",
    solver: str = "lctd",
    betas: Sequence[float] | None = None,
    max_iterations: int | None = None,
    env: Any = None,
    shared: bool | None = None,
    **keywords: Any,
) -> Model:
    """A sparse Q-function whose greedy policy improves on the log's.

    `method` is "lcmpi", "lspi" (over `solver`, a method of `solve`) or "larq". Without `beta` or
    `beta_ratio`, beta is chosen from the log, or by rollouts in `env`, as `simulate` takes it.
    `betas` replaces the grid, and `max_iterations` caps the policies at each beta. `shared`
    gives the actions a common block of features; it is on for continuous states, unless a keyword
    sets the penalty. The other arguments are those of `solve`.
    """
    settings = Settings(gamma=gamma, **keywords)
    choosing = settings.beta is None and settings.beta_ratio is None and solver != "lstd"
    _require_consistent(settings, method, solver, betas)
    require_count("max_iterations", max_iterations, 1)
    if env is not None and not choosing:
        raise ValueError("env serves to choose beta, and here beta is fixed; leave out one of them")
    more = {
        "solver": solver,
        "betas": betas,
        "max_iterations": max_iterations,
        "env": None if env is None else str(env).split(" at 0x")[0],
    }
    log = Log(data)
    if shared is None:
        shared = choosing and _shares_by_default(log, settings, method, betas)
    with open_session(log, features, settings, method, FirstAction(), more, shared) as session:
        judge: Judge | None = None
        if choosing:
            judge = ByBellmanError(session, solver) if env is None else ByRollouts(session, env)
        _fit_greedy_intercepts(session)
        scaled = settings.standardize
        session.calibrate("stored" if scaled is None else "all" if scaled else "none")
        grid = _grid(session, betas, 0.0 if solver == "lstd" else None)
        if method == "larq":
            return _run_larq(session, grid, judge)
        iteration = PolicyIteration(session, solver, max_iterations)
        return _run_grid(session, iteration, grid, judge, whole=betas is not None)


def _shares_by_default(
    log: Log, settings: Settings, method: str, betas: Sequence[float] | None
) -> bool:
    """Not if a keyword refers to the problem of separate actions, nor on discrete states.

    At a discrete state, an action that was never tried would inherit the others' value.
    """
    stated = betas, settings.l2, settings.max_active, settings.standardize
    left_open = settings.intercept and method != "larq" and all(value is None for value in stated)
    return left_open and not log.space.integer.all()


def _require_consistent(
    settings: Settings, method: str, solver: str, betas: Sequence[float] | None
) -> None:
    require_choice("method", method, ("lcmpi", "lspi", "larq"))
    require_choice("solver", solver, METHODS)
    if betas is not None and (np.ndim(betas) != 1 or not len(betas)):
        raise ValueError(f"betas is {betas!r}; give a list of one or more numbers")
    for value in [] if betas is None else betas:
        require_number("a value in betas", value)
    require_dense_lstd(solver, settings)
    if solver != "lctd" and method != "lspi":
        raise ValueError(f"solver={solver!r} needs method='lspi'")
    if method == "larq" and (settings.trace or settings.refit):
        raise ValueError("LARQ has no path with trace or refit; use method='lcmpi'")


def _fit_greedy_intercepts(session: Session) -> None:
    """Policy iteration on the intercepts alone, which fixes the policy that defines `beta_max`."""
    problem, intercept = session.problem, np.zeros(session.problem.td.actions)
    for _ in range(len(intercept) + 1 if problem.intercept else 1):
        problem = problem.under(problem.greedy(NONE, np.zeros(0), intercept))
        intercept, before = problem.extend(None, NONE).base[0], intercept
        if np.array_equal(intercept, before):
            break
    session.problem = problem


def _grid(session: Session, betas: Sequence[float] | None, fixed: float | None) -> list[float]:
    """The betas to visit, largest first."""
    beta_max = session.problem.beta_max
    beta = session.settings.target_beta(beta_max) if fixed is None else fixed
    grid = GRID * beta_max if betas is None else np.unique(np.asarray(betas, float))[::-1]
    if beta is None:
        return grid.tolist() if beta_max else []
    return [*grid[grid > beta * (1 + 1e-9)].tolist(), beta] if session.method == "lcmpi" else [beta]


def _run_grid(
    session: Session,
    iteration: PolicyIteration,
    grid: list[float],
    judge: Judge | None,
    whole: bool,
) -> Model:
    """Down the grid, to its end if `whole`, and otherwise until the judge has seen enough."""
    origin, most = session.origin._replace(l2=iteration.l2), session.settings.max_active
    points, start = [Iterate(origin, origin)], session.start()
    if judge:
        judge.add(origin)
    for beta in grid:
        try:
            point = iteration.run(beta, start)
            if judge:
                judge.add(point.fit)
        except (Stuck, TooLargeError) as limit:
            if judge and len(points) > 1:
                session.note(f"a beta below {points[-1].fit.beta:.3g} may be better, but {limit}")
                break
            if isinstance(limit, Stuck):
                raise session.failure(limit, beta, _path(session, points)) from None
            raise
        points.append(point)
        start = point.greedy
        if point.fit.beta > beta or (iteration.solver == "omp" and len(start.features) == most):
            session.note(f"stopped at beta = {point.fit.beta:.3g}, to keep to max_active")
            break
        if judge and not whole and judge.enough():
            break
    if len(points) > 1:
        session.tables["iterations"] = iteration.table()
    chosen = points[_choice(session, judge)]
    if chosen.fit.l2 > origin.l2:
        session.note(f"l2 was raised to {chosen.fit.l2:.3g}, to make policy iteration stable")
    fit = chosen.fit._replace(steps=sum(point.fit.steps for point in points))
    return _final_model(session, chosen._replace(fit=fit), _path(session, points))


def _run_larq(session: Session, grid: list[float], judge: Judge | None) -> Model:
    beta, most = min(grid, default=0.0), session.settings.max_active
    if judge and most is None:
        most = MANY_FEATURES
    knots, stuck = larq(
        session.problem, session.journal, beta, first_ridge(session), session.origin, most
    )
    if stuck:
        session.note(
            f"LARQ is stuck at beta = {knots[-1].beta:.3g}: {stuck}; LC-MPI can go further"
        )
    candidates = [knots[-1]._replace(beta=max(beta, knots[-1].beta))]
    if judge:  # the first knot at or below each beta of the grid
        reached = np.minimum.accumulate([knot.beta for knot in knots])
        numbers = np.minimum(np.searchsorted(-reached, np.negative(grid)), len(knots) - 1)
        candidates = [knots[number] for number in np.union1d([0], numbers)]
        for fit in candidates:
            try:
                judge.add(fit)
            except Stuck:
                break
    fit = candidates[_choice(session, judge)]
    path = session.path_of_fits(knots, [knot.violation for knot in knots], continuous=True)
    return _final_model(session, Iterate(fit, fit), path)


def _choice(session: Session, judge: Judge | None) -> int:
    if judge is None:
        return -1
    session.tables["selection"] = judge.table()
    return judge.choice()


def _path(session: Session, points: list[Iterate]) -> Path:
    return session.path_of_fits([p.fit for p in points], [p.greedy.violation for p in points])


def _final_model(session: Session, point: Iterate, path: Path) -> Model:
    model = session.model(
        point.fit,
        path,
        greedy_violation=point.greedy.violation,
        converged=point.converged,
        refit=session.settings.refit,
    )
    return diagnosed(session, model, point.fit)

"""Learning a better policy from a fixed log: LSPI, LC-MPI and LARQ."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamtd.evaluation import require_dense_lstd
from streamtd.model import Model
from streamtd.passes.policies import FirstAction
from streamtd.passes.problem import NONE, Problem
from streamtd.session import Session, open_session
from streamtd.settings import Settings, require_choice, require_count, require_number
from streamtd.solvers.fits import CERTIFIED, Fit, Stuck
from streamtd.solvers.larq import larq
from streamtd.solvers.lstd import refit
from streamtd.solvers.methods import METHODS, fixed_point, with_ridge
from streamtd.solvers.working_set import WorkingSet, recheck
from streamtd.store.log import Data, Log

GRID = 10 ** (-np.arange(1, 13) / 3)  # in beta_max
_FIRST_RIDGE = 1e-3  # in the largest mean square of a feature
_RIDGE_RAISES = 4.0 ** np.arange(1, 6)
_ITERATIONS = {"lcmpi": 8, "lspi": 20, "larq": 0}


class Iterate(NamedTuple):
    """A fit for the policy last evaluated, and the same fit checked under its own greedy policy."""

    fit: Fit
    greedy: Fit

    @property
    def converged(self) -> bool:
        return self.greedy.violation <= CERTIFIED


class PolicyIteration:
    """Policy iteration on one problem, at one beta after another. A raised ridge is kept."""

    def __init__(self, session: Session, problem: Problem, solver: str, most_policies: int) -> None:
        self.session, self.problem = session, problem
        self.solver, self.most_policies = solver, most_policies
        self.l2 = first_ridge(session)
        self.history: list[tuple[float, float, int, int, float]] = []
        self._working = WorkingSet(problem, session.journal)
        self._evaluated: Fit | None = None  # a start whose greedy policy the working set has

    def run(self, beta: float, start: Fit) -> Iterate:
        """Improve on the greedy policy of `start` until it converges, cycles or runs out of turns.

        Returns the iterate closest to a greedy fixed point, with the steps of all. Raises Stuck.
        """
        iterates: list[Iterate] = []
        for _ in range(self.most_policies):
            if start is not self._evaluated:
                self._working = self._working.under(greedy_problem(self.problem, start))
            fit = with_ridge(partial(self._evaluate, beta, start), self.l2, self._raised_ridges)
            self.l2 = fit.l2
            start = self.session.journal.remember(partial(self._check_greedy, fit))
            iterates.append(Iterate(fit, start))
            self.history.append((beta, fit.l2, len(fit.features), fit.steps, start.violation))
            self._evaluated = start if iterates[-1].converged else None
            if iterates[-1].converged or any(_same(fit, old.fit) for old in iterates[:-1]):
                break
        # Rounded, so that round-off never decides between the turns of a cycle.
        best = min(iterates, key=lambda it: (not it.converged, np.float32(it.greedy.violation)))
        return best._replace(fit=best.fit._replace(steps=sum(it.fit.steps for it in iterates)))

    def _evaluate(self, beta: float, start: Fit, l2: float) -> Fit:
        settings = self.session.settings
        fit, _ = fixed_point(self.solver, self._working, beta, l2, start, settings.max_active)
        if settings.refit and self.solver in ("lctd", "lars"):
            return refit(self._working, fit.features, fit.beta, l2)._replace(steps=fit.steps)
        return fit

    def _check_greedy(self, fit: Fit) -> Fit:
        unpenalised = self.session.settings.refit or self.solver in ("lstd", "omp")
        return recheck(greedy_problem(self.problem, fit), fit, support_only=unpenalised)

    def _raised_ridges(self) -> Sequence[float]:
        given = self.session.settings.l2 is not None
        return [] if given else (self.l2 * _RIDGE_RAISES).tolist()


def control(
    data: Data,
    features: Any = None,
    *,
    gamma: float,
    method: str = "lcmpi",
    solver: str = "lctd",
    betas: Sequence[float] | None = None,
    max_iterations: int | None = None,
    **keywords: Any,
) -> Model:
    """A sparse Q-function whose greedy policy improves on the log's.

    `method` is "lcmpi", "lspi" (over `solver`, a method of `solve`) or "larq". `betas` replaces
    LC-MPI's grid, and `max_iterations` caps the policies at each beta. The other arguments are
    those of `solve`.
    """
    require_choice("method", method, tuple(_ITERATIONS))
    require_choice("solver", solver, METHODS)
    require_count("max_iterations", max_iterations, 1)
    for value in [] if betas is None else betas:
        require_number("a value in betas", value)
    settings = Settings(gamma=gamma, **keywords)
    require_dense_lstd(solver, settings)
    if solver != "lctd" and method != "lspi":
        raise ValueError(f"solver={solver!r} needs method='lspi'")
    if method == "larq" and (settings.trace or settings.refit):
        raise ValueError("LARQ has no path with trace or refit; use method='lcmpi'")
    more = {"solver": solver, "betas": betas, "max_iterations": max_iterations}
    with open_session(Log(data), features, settings, method, FirstAction(), more) as session:
        _fit_greedy_intercepts(session)
        session.calibrate({None: "stored", True: "all", False: "none"}[settings.standardize])
        beta_max = session.problem.beta_max
        beta = 0.0 if solver == "lstd" else settings.target_beta(beta_max)
        if beta is None:
            raise NotImplementedError
        if method == "larq":
            return _run_larq(session, beta)
        grid = GRID * beta_max if betas is None else np.unique(betas)[::-1]
        grid = [*grid[grid > beta * (1 + 1e-9)], beta] if method == "lcmpi" else [beta]
        iteration = PolicyIteration(
            session, session.problem, solver, max_iterations or _ITERATIONS[method]
        )
        return _run_grid(session, iteration, grid)


def greedy_problem(problem: Problem, fit: Fit) -> Problem:
    """The problem of evaluating the fit's greedy policy."""
    return problem.under(problem.greedy(fit.features, fit.weights, fit.intercept))


def first_ridge(session: Session) -> float:
    l2 = session.settings.l2
    return _FIRST_RIDGE * float(session.problem.diagonal().max()) if l2 is None else float(l2)


def _fit_greedy_intercepts(session: Session) -> None:
    """Policy iteration on the intercepts alone, which fixes the policy that defines `beta_max`."""
    problem, intercept = session.problem, np.zeros(session.problem.td.actions)
    for _ in range(len(intercept) + 1 if problem.intercept else 1):
        problem = problem.under(problem.greedy(NONE, np.zeros(0), intercept))
        intercept, before = problem.extend(None, NONE).base[0], intercept
        if np.array_equal(intercept, before):
            break
    session.problem = problem


def _run_grid(session: Session, iteration: PolicyIteration, grid: Sequence[float]) -> Model:
    origin = session.origin._replace(l2=iteration.l2)
    points, start = [Iterate(origin, origin)], session.start()

    def path() -> Any:
        return session.path_of_fits([p.fit for p in points], [p.greedy.violation for p in points])

    for beta in grid:
        try:
            points.append(iteration.run(float(beta), start))
        except Stuck as stuck:
            raise session.failure(stuck, beta, path()) from None
        start = points[-1].greedy
    names = ("beta", "l2", "active", "steps", "greedy_violation")
    session.tables["iterations"] = dict(zip(names, map(np.array, zip(*iteration.history))))
    if iteration.l2 > origin.l2:
        session.note(f"some policies had no fixed point, so l2 was raised to {iteration.l2:.3g}")
    last = points[-1]
    return session.model(
        last.fit._replace(steps=sum(point.fit.steps for point in points)),
        path(),
        greedy_violation=last.greedy.violation,
        converged=last.converged,
        refit=session.settings.refit,
    )


def _run_larq(session: Session, beta: float) -> Model:
    origin, most_active = session.origin, session.settings.max_active
    knots, stuck = larq(
        session.problem, session.journal, beta, first_ridge(session), origin, most_active
    )
    if stuck:
        session.note(
            f"LARQ is stuck at beta = {knots[-1].beta:.3g}: {stuck}; LC-MPI can go further"
        )
    path = session.path_of_fits(knots, [knot.violation for knot in knots], continuous=True)
    last = knots[-1]._replace(beta=max(beta, knots[-1].beta))
    return session.model(last, path, greedy_violation=last.violation)


def _same(a: Fit, b: Fit) -> bool:
    """Whether two fits agree up to round-off, so that the policies after them repeat."""
    if a.l2 != b.l2 or not np.array_equal(a.features, b.features):
        return False
    x, y = np.r_[a.weights, a.intercept], np.r_[b.weights, b.intercept]
    return bool(np.abs(x - y).max() <= 1e-9 * np.abs(x).max())

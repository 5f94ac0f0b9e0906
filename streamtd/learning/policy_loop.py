"""Policy iteration at one beta after another, with the ridge that keeps it stable."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtd.learning.session import Session
from streamtd.passes.bellman import MeanValues
from streamtd.passes.problem import Problem
from streamtd.solvers.fits import CERTIFIED, Fit
from streamtd.solvers.lctd import lctd
from streamtd.solvers.lstd import refit
from streamtd.solvers.methods import fixed_point, rungs_above, with_ridge
from streamtd.solvers.working_set import WorkingSet, recheck

_RIDGES = 2.5e-4 * 4.0 ** np.arange(9)  # in the largest mean square of a feature
_POLICIES = {"lcmpi": 8, "lspi": 20}
_TRIAL_POLICIES = 5  # after so many, iteration that still swings is given up for a larger ridge
_FAR = 0.1  # of beta: a smaller greedy breach is a few states that hesitate between two actions
_LEAST_FAR = 1e-3  # of beta_max


class Iterate(NamedTuple):
    """A fit for the policy last evaluated, and the same fit checked under its own greedy policy."""

    fit: Fit
    greedy: Fit

    @property
    def converged(self) -> bool:
        return self.greedy.violation <= CERTIFIED


class PolicyIteration:
    """A raised ridge is kept for later betas. `most_policies`, if given, is a hard cap."""

    def __init__(self, session: Session, solver: str, most_policies: int | None) -> None:
        self.session, self.problem, self.solver = session, session.problem, solver
        self.most_policies = most_policies or _POLICIES[session.method]
        self.may_restart = most_policies is None
        self.l2 = first_ridge(session)
        self._history: list[tuple[float, float, int, int, float]] = []
        self._working = WorkingSet(self.problem, session.journal)
        self._evaluated: Fit | None = None  # a start whose greedy policy the working set has

    def run(self, beta: float, start: Fit) -> Iterate:
        """Improve on the greedy policy of `start` until it converges, cycles or runs out of turns.

        Returns the iterate closest to a greedy fixed point, with the steps of all. Raises Stuck.
        """
        steps = 0
        while True:
            iterates, unstable = self._attempt(beta, start)
            steps += sum(it.fit.steps for it in iterates)
            if not unstable:
                best = _closest(iterates)
                return best._replace(fit=best.fit._replace(steps=steps))
            self.l2 = self._raised_ridges()[0]

    def table(self) -> dict[str, np.ndarray]:
        """One row for each policy evaluated so far."""
        names = ("beta", "l2", "active", "steps", "greedy_violation")
        return dict(zip(names, map(np.array, zip(*self._history))))

    def _attempt(self, beta: float, start: Fit) -> tuple[list[Iterate], bool]:
        """The iterates, and whether they were given up as unstable."""
        iterates: list[Iterate] = []
        while len(iterates) < self.most_policies:
            if start is not self._evaluated:
                self._working = self._working.under(greedy_problem(self.problem, start))
            fit = with_ridge(partial(self._evaluate, beta, start), self.l2, self._raised_ridges)
            self.l2 = fit.l2
            start = self.session.journal.remember(partial(self._check_greedy, fit))
            iterates.append(Iterate(fit, start))
            self._history.append((beta, fit.l2, len(fit.features), fit.steps, start.violation))
            self._evaluated = start if iterates[-1].converged else None
            if iterates[-1].converged:
                break
            cycled = any(_same(fit, old.fit) for old in iterates[:-1])
            if (cycled or len(iterates) >= _TRIAL_POLICIES) and self._unstable(iterates):
                return iterates, True
            if cycled:
                break
        return iterates, False

    def _unstable(self, iterates: list[Iterate]) -> bool:
        """Exact policy iteration may be slow, but it never lowers the values."""
        if not (self.may_restart and self._raised_ridges()):
            return False
        closest = _closest(iterates).greedy
        if closest.violation <= max(_FAR * closest.beta / self.problem.unit, _LEAST_FAR):
            return False
        job = MeanValues(self.problem, [it.fit for it in iterates if it.fit.l2 == self.l2])
        means = self.session.journal.remember(lambda: self.problem.runner.run(job)["values"])
        return bool((np.diff(means) < -1e-9 * np.abs(means).max()).any())

    def _evaluate(self, beta: float, start: Fit, l2: float) -> Fit:
        settings = self.session.settings
        if self.solver == "lctd" and settings.l2 is None and settings.max_active is None:
            # More ridge costs far less than proving, by the whole path, that pivoting must fail.
            (fit,) = lctd(self._working, beta, l2, [start])
        else:
            fit, _ = fixed_point(self.solver, self._working, beta, l2, start, settings.max_active)
        if settings.refit and self.solver in ("lctd", "lars"):
            return refit(self._working, fit.features, fit.beta, l2)._replace(steps=fit.steps)
        return fit

    def _check_greedy(self, fit: Fit) -> Fit:
        unpenalised = self.session.settings.refit or self.solver in ("lstd", "omp")
        return recheck(greedy_problem(self.problem, fit), fit, support_only=unpenalised)

    def _raised_ridges(self) -> Sequence[float]:
        return [] if self.session.settings.l2 is not None else larger_ridges(self.problem, self.l2)


def greedy_problem(problem: Problem, fit: Fit) -> Problem:
    """The problem of evaluating the fit's greedy policy."""
    return problem.under(problem.greedy(fit.features, fit.weights, fit.intercept))


def first_ridge(session: Session) -> float:
    l2 = session.settings.l2
    return float(_RIDGES[0] * session.problem.diagonal().max() if l2 is None else l2)


def larger_ridges(problem: Problem, l2: float) -> list[float]:
    return rungs_above(_RIDGES * problem.diagonal().max(), l2)


def _closest(iterates: list[Iterate]) -> Iterate:
    # Rounded, so that round-off never decides between the turns of a cycle.
    return min(iterates, key=lambda it: (not it.converged, np.float32(it.greedy.violation)))


def _same(a: Fit, b: Fit) -> bool:
    """Whether two fits agree up to round-off, so that the policies after them repeat."""
    if a.l2 != b.l2 or not np.array_equal(a.features, b.features):
        return False
    x, y = np.r_[a.weights, a.intercept], np.r_[b.weights, b.intercept]
    return bool(np.abs(x - y).max() <= 1e-9 * np.abs(x).max())

"""Choosing among the policies of a path, by rollouts or from the log. See docs/control.md."""

from abc import ABC, abstractmethod
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from streamtd.environments import opened
from streamtd.errors import DataError
from streamtd.learning.policy_loop import greedy_problem, larger_ridges
from streamtd.learning.session import Session
from streamtd.passes.bellman import BellmanErrors
from streamtd.simulation import require_match, simulate
from streamtd.solvers.fits import Fit
from streamtd.solvers.folds import FoldSolver, Point
from streamtd.solvers.methods import with_ridge

MANY_FEATURES = 500  # from here on, a smaller beta is only tried while it makes a clear difference
_MANY_A_ROW = 0.4  # the same limit on a short log, where more features only interpolate
_FEW_A_ROW = 0.1  # with fewer, a sign of overfitting may pass, so the search goes on
_CLEARLY = 3.0  # standard errors
_NOTABLY = 0.1  # of the score
_SLIGHTLY = 0.05  # of the score: a rise within this is no overfitting, however steady
_ROLLOUTS = 20
_ROLLOUT_SEED = 2**31  # far from the seeds that a user will test the chosen policy on


class Judge(ABC):
    """Scores fits of falling beta. A score is a mean over groups that all the fits share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._fits: list[Fit] = []
        self._sums: list[np.ndarray] = []
        self._mass = np.ones(1)

    @abstractmethod
    def _measure(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Each group's weighted sum of losses, and its weight."""

    @abstractmethod
    def choice(self) -> int:
        """The position of the chosen fit among those added."""

    def add(self, fit: Fit) -> None:
        """Raises Stuck if the fit cannot be scored."""
        sums, mass = self._measure(fit)
        self._fits.append(fit)
        self._sums.append(sums[mass > 0])
        self._mass = mass[mass > 0]

    def enough(self) -> bool:
        """Whether a smaller beta is unlikely to repay its cost."""
        before, last = self._scores()[-2:]
        least = max(_CLEARLY * self._errors(than=-1)[-2], _NOTABLY * abs(before))
        return self._crowded(_MANY_A_ROW) and abs(last - before) <= least

    def table(self) -> dict[str, np.ndarray]:
        """`error` is the standard error of each score's difference from the best."""
        return {
            "beta": np.array([fit.beta for fit in self._fits]),
            "score": self._scores(),
            "error": self._errors(self._best()),
            "active": np.array([len(fit.features) for fit in self._fits]),
        }

    def _crowded(self, a_row: float) -> bool:
        return len(self._fits[-1].features) >= min(MANY_FEATURES, a_row * len(self.session.log))

    def _scores(self) -> np.ndarray:
        return np.sum(self._sums, axis=1) / self._mass.sum()

    def _best(self) -> int:
        return int(np.argmin(self._scores().astype(np.float32)))  # round-off must not decide

    def _errors(self, than: int) -> np.ndarray:
        excess, groups = np.array(self._sums) - self._sums[than], len(self._mass)
        excess -= excess.sum(axis=1, keepdims=True) * self._mass / self._mass.sum()
        return np.sqrt((excess**2).sum(axis=1) * groups / max(groups - 1, 1)) / self._mass.sum()


class ByRollouts(Judge):
    """The score is minus the mean return, from the same starts for every policy."""

    def __init__(self, session: Session, env: Any) -> None:
        super().__init__(session)
        self.env = env
        with opened(env, 1) as (one,):
            require_match(one, session.log.space.dim, session.problem.td.labels)

    def choice(self) -> int:
        return self._best()

    def enough(self) -> bool:
        past_best = self._best() < len(self._fits) - 1
        return super().enough() or (self._crowded(_MANY_A_ROW) and past_best)

    def _measure(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        model = self.session.model(fit)
        returns = self.session.journal.remember(
            lambda: simulate(self.env, model, episodes=_ROLLOUTS, seed=_ROLLOUT_SEED).returns
        )
        return -returns, np.ones(len(returns))


class ByBellmanError(Judge):
    """The score is the out-of-fold mean squared Bellman error.

    Where transitions are random it favours flat Q-functions, whose policies are poor. So it only
    tells overfitting, and the choice is the smallest beta that does not overfit.
    """

    def __init__(self, session: Session, solver: str) -> None:
        super().__init__(session)
        self.solver = solver
        self._training: list[float] = []
        self._folds: FoldSolver | None = None

    def choice(self) -> int:
        return max(number for number in range(len(self._fits)) if not self._overfits(number))

    def enough(self) -> bool:
        return super().enough() or (self._crowded(_FEW_A_ROW) and self._overfits(-1))

    def table(self) -> dict[str, np.ndarray]:
        return super().table() | {"training": np.array(self._training)}

    def _overfits(self, number: int) -> bool:
        """Whether it fits its own rows better than a larger beta does, and others clearly worse."""
        scores, training = self._scores(), np.array(self._training)
        round_off = 1e-9 * scores.max()
        closer = training[number] < training - round_off
        margin = _CLEARLY * self._errors(than=number) + _SLIGHTLY * scores + round_off
        worse = scores[number] > scores + margin
        return bool((closer & worse)[:number].any())

    def _measure(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Each fold evaluates the fit's own policy, so that all of them share their passes."""
        session, settings = self.session, self.session.settings
        problem = greedy_problem(session.problem, fit)
        solver = self._folds = FoldSolver(
            problem, session.journal, session.origin, self.solver, settings.refit, self._folds
        )
        if not solver.folds:
            raise DataError("the log is too short to choose beta from; give beta or env")
        folds = solver.first.folds
        if len(fit.features):
            start = solver.first if self.solver == "omp" else Point(fit, [fit] * len(folds))
            point = with_ridge(
                lambda l2: solver.solve(fit.beta, l2, start, settings.max_active),
                fit.l2,
                partial(larger_ridges, problem, fit.l2),
            )
            folds = solver.candidates(point)
        job = BellmanErrors(problem, fit, solver.folds, folds)
        held_out, mass, training = session.journal.remember(
            lambda: itemgetter("held_out", "mass", "training")(problem.runner.run(job))
        )
        self._training.append(float(training / mass.sum()))
        return held_out, mass

"""The fits on a grid of beta, judged by their folds. See docs/choosing-beta.md."""

from collections.abc import Sequence

import numpy as np

from streamtd.learning.session import Session
from streamtd.passes.bellman import Spread
from streamtd.passes.held_out import HeldOut
from streamtd.solvers.fits import Fit

_DAMPING = 0.1  # of the candidates' mean variance
_BIASED = 0.5  # of a smaller beta's standard error


class Candidates:
    """Fits of falling beta, each with its fits without one fold. Scores cost a pass when asked."""

    def __init__(
        self, session: Session, folds: Sequence[int], origin: Fit, without: Sequence[Fit]
    ) -> None:
        self._session, self._folds = session, folds
        self.fits, self._without = [origin], [without]
        self._scores = np.zeros(1)

    @property
    def active(self) -> list[int]:
        return [len(fit.features) for fit in self.fits]

    def add(self, fit: Fit, without: Sequence[Fit]) -> None:
        self.fits.append(fit)
        self._without.append(without)

    def scores(self) -> np.ndarray:
        """Each fit's squared out-of-fold TD error, projected on the span of all the fits."""
        if len(self._scores) < len(self.fits):
            self._scores = self._session.journal.remember(self._score)
        return self._scores

    def improving(self) -> bool:
        return first_least(self.scores()) == len(self.fits) - 1

    def biased(self) -> np.ndarray:
        """Off policy: the fits that differ from a later one by more than its noise explains.

        The policy may dwell where the log is thin. A bias there spreads to all values, yet hardly
        shows in the log's TD errors.
        """
        if not self._session.problem.td.off_policy or len(self.fits) < 2 or len(self._folds) < 2:
            return np.zeros(len(self.fits), bool)
        return self._session.journal.remember(self._compare)

    def _score(self) -> np.ndarray:
        problem, count = self._session.problem, len(self.fits)
        sums = problem.runner.run(HeldOut(problem, self._folds, self._without))
        values, errors = sums["values"], sums["errors"]
        total, means = values[:, 0, 0].sum(), values[:, 1:, :1] / values[:, :1, :1]
        covariance = (values[:, 1:, 1:] - means * values[:, :1, 1:]).sum(axis=0) / total
        g = (errors[:, 1:] - means * errors[:, :1]).sum(axis=0) / total
        damping = _DAMPING * np.trace(covariance) / count
        inverse = np.linalg.pinv(covariance + damping * np.eye(count), hermitian=True)
        return np.einsum("ij,ij->j", g, inverse @ g) + (errors[:, 0].sum(axis=0) / total) ** 2

    def _compare(self) -> np.ndarray:
        problem = self._session.problem
        sums = problem.runner.run(Spread(problem, self._without))
        beyond_noise = sums["distances"] > _BIASED**2 * sums["variances"]
        return np.triu(beyond_noise, 1).sum(axis=1) > 0


def first_least(scores: np.ndarray) -> int:
    """The first of the least scores, so that round-off never decides."""
    return int(np.argmax(scores <= scores.min() * (1 + 1e-6)))

"""Passes that judge Q-functions: their out-of-fold Bellman errors, and their values' moments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.policies import FirstAction
from streamtd.passes.problem import Problem
from streamtd.solvers.fits import Fit

_GROUPS = 100  # of episodes, whose sums are independent enough to give a standard error


class _OfFits(Job):
    def __init__(self, problem: Problem, fits: Sequence[Fit]) -> None:
        # Any constant policy gives the rows' weights, and a discount that is zero at the ends.
        self.td, self.count = replace(problem.td, trace=0.0, policy=FirstAction()), len(fits)
        features = np.unique(np.concatenate([fit.features for fit in fits]))
        weights = np.array([fit.on(features) for fit in fits])
        self.values = problem.values(features, weights, np.array([fit.intercept for fit in fits]))
        self.row_bytes = self.td.row_bytes + self.values.row_bytes

    def q(self, chunk: Chunk) -> np.ndarray:
        """The (fits, actions, height) values."""
        return self.values(chunk.states).reshape(self.count, self.td.actions, -1)


class MeanValues(_OfFits):
    """`values`: for each fit, the weighted sum of its values at the logged states and actions."""

    def start(self) -> Sums:
        return {"values": np.zeros(self.count)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps = self.td.steps(chunk)
        sums["values"] += self.q(chunk)[:, steps.actions, np.arange(chunk.n)] @ steps.weights


class Spread(_OfFits):
    """Weighted sums over the logged states and actions, for l candidates with one fit a fold.

    `distances` (l, l): the squared differences of their means. `variances` (l,): the jackknife's.
    """

    def __init__(self, problem: Problem, fits: Sequence[Sequence[Fit]]) -> None:
        super().__init__(problem, [fit for folds in fits for fit in folds])
        self.points = len(fits)
        self.row_bytes += self.values.row_bytes

    def start(self) -> Sums:
        return {"distances": np.zeros((self.points,) * 2), "variances": np.zeros(self.points)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps = self.td.steps(chunk)
        q = self.q(chunk)[:, steps.actions, np.arange(chunk.n)].reshape(self.points, -1, chunk.n)
        means = q.mean(axis=1)
        sums["distances"] += [(means - one) ** 2 @ steps.weights for one in means]
        sums["variances"] += (q.shape[1] - 1) * q.var(axis=1) @ steps.weights


class BellmanErrors(_OfFits):
    """Weighted sums of (r + γ·max Q(s′) − Q(s, a))², and their weight, `mass`.

    `held_out` has one sum for each group of episodes, where the rows of the fold `folds[i]` are
    judged by `without[i]`, which did not learn from them. `training` is that of `fit` itself.
    """

    def __init__(
        self, problem: Problem, fit: Fit, folds: Sequence[int], without: Sequence[Fit]
    ) -> None:
        super().__init__(problem, [fit, *without])
        assert problem.td.folds is not None
        self.groups = replace(problem.td.folds, count=_GROUPS)
        self.judge = np.zeros(problem.td.folds.count, np.int64)  # 0: the fold is not scored
        self.judge[folds] = 1 + np.arange(len(folds))
        self.seen = problem.masses()[0] > 0

    def start(self) -> Sums:
        return {"held_out": np.zeros(_GROUPS), "mass": np.zeros(_GROUPS), "training": np.zeros(())}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps, q, rows = self.td.steps(chunk), self.q(chunk), np.arange(chunk.n)
        ahead = q[:, self.seen].max(axis=1)[:, chunk.successors] * (steps.there[0] > 0)
        squares = (chunk.rewards + self.td.gamma * ahead - q[:, steps.actions, rows]) ** 2
        judge, groups = self.judge[self.td.fold_of_rows(chunk)], self.groups.of_rows(chunk)
        weights = steps.weights * (judge > 0)
        sums["held_out"] += np.bincount(groups, weights * squares[judge, rows], _GROUPS)
        sums["mass"] += np.bincount(groups, weights, _GROUPS)
        sums["training"] += weights @ squares[0]

"""Passes that judge Q-functions: their out-of-fold Bellman errors, and their mean values."""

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


class BellmanErrors(_OfFits):
    """For each group of episodes, `squares`: Σ(r + γ·max Q(s′) − Q(s, a))², and `mass`: its weight.

    `fits[i]` was learnt without the fold `folds[i]`, and is the one that judges that fold's rows.
    """

    def __init__(self, problem: Problem, folds: Sequence[int], fits: Sequence[Fit]) -> None:
        super().__init__(problem, fits)
        assert problem.td.folds is not None
        self.groups = replace(problem.td.folds, count=_GROUPS)
        self.judge = np.full(problem.td.folds.count, -1)
        self.judge[folds] = np.arange(len(folds))
        self.seen = problem.masses()[0] > 0

    def start(self) -> Sums:
        return {"squares": np.zeros(_GROUPS), "mass": np.zeros(_GROUPS)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps, q = self.td.steps(chunk), self.q(chunk)
        judge = self.judge[self.td.fold_of_rows(chunk)]
        ahead = q[judge, :, chunk.successors][:, self.seen].max(axis=1)
        here = q[judge, steps.actions, np.arange(chunk.n)]
        errors = chunk.rewards + self.td.gamma * ahead * (steps.there[0] > 0) - here
        weights, groups = steps.weights * (judge >= 0), self.groups.of_rows(chunk)
        sums["squares"] += np.bincount(groups, weights * errors**2, _GROUPS)
        sums["mass"] += np.bincount(groups, weights, _GROUPS)

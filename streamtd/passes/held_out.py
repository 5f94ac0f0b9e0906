"""The pass that judges candidate models on the rows that they did not learn from."""

from collections.abc import Sequence

import numpy as np

from streamtd.features.base import Panel
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.problem import Problem
from streamtd.passes.td import Steps, trace_back
from streamtd.solvers.fits import Fit


class HeldOut(Job):
    """Weighted moments of l candidates' out-of-fold values h and traced TD errors u, by fold.

    With a 1 put before h, `values` is Σhhᵀ, (folds, 1 + l, 1 + l), and `errors` is Σhuᵀ,
    (folds, 1 + l, l). `fits[i][f]` is candidate i, learnt without the fold `folds[f]`.
    """

    def __init__(
        self, problem: Problem, folds: Sequence[int], fits: Sequence[Sequence[Fit]]
    ) -> None:
        self.td, self.folds, self.count = problem.td, folds, len(fits)
        self.horizon = self.td.horizon
        self.level = float(problem.offset.mean())  # taken from h, so that its moments keep digits
        k = problem.dictionary.size
        columns = np.unique(np.concatenate([fit.features % k for row in fits for fit in row]))
        self.selection = problem.dictionary.select(columns) if len(columns) else None
        self.weights = np.zeros((len(folds), len(fits), self.td.actions, len(columns)))
        self.intercepts = np.zeros((len(folds), len(fits), self.td.actions))
        for i, row in enumerate(fits):
            for f, fit in enumerate(row):
                places = fit.features // k, np.searchsorted(columns, fit.features % k)
                self.weights[f, i][places] = fit.weights / problem.scale(fit.features)
                self.intercepts[f, i] = fit.intercept
        self.row_bytes = self.td.row_bytes + 16 * len(columns) + 48 * len(fits) * self.td.actions
        self.most_rows = 4096

    def start(self) -> Sums:
        shape = len(self.folds), 1 + self.count
        return {
            "values": np.zeros((*shape, 1 + self.count)),
            "errors": np.zeros((*shape, self.count)),
            "carry": np.zeros(self.count),
        }

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        self._out_of_fold(chunk, self.td.steps(chunk), sums["carry"])

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps = self.td.steps(chunk)
        values, errors, groups = self._out_of_fold(chunk, steps, sums["carry"])
        for f, rows in groups.items():
            h = np.vstack([np.ones(len(rows)), values[:, rows] - self.level])
            sums["values"][f] += h * steps.weights[rows] @ h.T
            sums["errors"][f] += h @ errors[:, rows].T

    def _out_of_fold(
        self, chunk: Chunk, steps: Steps, carry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """The (l, n) values and errors, from each row's own fold, and the rows of each fold."""
        panels = self.selection.panels(chunk.states) if self.selection else []
        fold_of_rows, groups = self.td.fold_of_rows(chunk), {}
        values, errors = np.zeros((2, self.count, chunk.n))
        for f, fold in enumerate(self.folds):
            if not len(rows := np.flatnonzero(fold_of_rows == fold)):
                continue
            ahead, groups[f] = chunk.successors[rows], rows
            needed = np.zeros(chunk.height, bool)
            needed[rows] = needed[ahead] = True
            q, place = self._values(f, panels, needed), np.cumsum(needed) - 1
            here = q[:, steps.actions[rows], place[rows]]
            there = np.einsum("lan,an->ln", q.take(place[ahead], axis=2), steps.there[:, rows])
            values[:, rows] = here
            errors[:, rows] = steps.weights[rows] * (chunk.rewards[rows] - here) + there
        if steps.decay is not None:
            trace_back(errors, steps.decay, carry)
        return values, errors, groups

    def _values(self, f: int, panels: list[Panel], needed: np.ndarray) -> np.ndarray:
        """One fold's (l, actions, n) values at the needed states."""
        intercepts, rows = self.intercepts[f], np.flatnonzero(needed)
        weights = self.weights[f].reshape(intercepts.size, -1)
        q = np.repeat(intercepts.reshape(-1, 1), len(rows), axis=1)
        for positions, matrix in panels:
            columns = matrix if isinstance(matrix, np.ndarray) else matrix.T
            q += weights[:, positions] @ (columns if needed.all() else columns[:, rows])
        return q.reshape(*intercepts.shape, -1)

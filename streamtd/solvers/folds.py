"""The fits of all the data and of every fold, followed together down a grid of beta."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamtd.checkpoint import Journal
from streamtd.passes.problem import NONE, Problem
from streamtd.passes.td import ALL_ROWS
from streamtd.solvers.block import solve_any
from streamtd.solvers.fits import Fit, positions
from streamtd.solvers.lctd import lctd
from streamtd.solvers.lstd import omp
from streamtd.solvers.working_set import WorkingSet

SLACK = 0.1  # of beta: how far a fold's fit, which is only scored, may breach its conditions


class Point(NamedTuple):
    """One beta's certified fit to all the data, and its fits without each fold."""

    fit: Fit
    folds: list[Fit]


class FoldSolver:
    """`folds` are those that the rest of the log can do without. `first` is the point at w = 0."""

    def __init__(self, problem: Problem, journal: Journal, origin: Fit, greedy: bool) -> None:
        self.folds, intercepts = journal.remember(partial(_usable_folds, problem))
        self.first = Point(origin, [origin._replace(intercept=row) for row in intercepts])
        held_out = [ALL_ROWS, *self.folds]
        self._shared = WorkingSet(problem.under(held_out=held_out), journal)
        # OMP's variants each take their own steps, so they cannot share passes.
        self._own = [WorkingSet(problem.under(held_out=[f]), journal) for f in held_out if greedy]

    def solve(self, beta: float, l2: float, last: Point, most_active: int | None) -> Point:
        """The next point, from the last. Only OMP keeps to `most_active`. Raises Stuck."""
        starts = [last.fit, *last.folds]
        if self._own:
            fits = [omp(w, beta, l2, start, most_active) for w, start in zip(self._own, starts)]
        else:
            fits = lctd(self._shared, beta, l2, starts, SLACK)
        return Point(fits[0]._replace(steps=last.fit.steps + fits[0].steps), fits[1:])

    def refitted_folds(self, point: Point) -> list[Fit]:
        """LSTD on each fold's support, for the point just solved."""
        if self._own:
            return point.folds
        return self._shared.journal.remember(
            lambda: [self._refitted(fit, variant) for variant, fit in enumerate(point.folds, 1)]
        )

    def _refitted(self, fit: Fit, variant: int) -> Fit:
        working = self._shared
        family, chosen = working.family(fit.l2, variant), positions(fit.features, working.features)
        fit = fit._replace(weights=solve_any(family.matrix[chosen][:, chosen], family.b[chosen]))
        return fit._replace(intercept=working.intercepts(fit.on(working.features), variant))


def _usable_folds(problem: Problem) -> tuple[list[int], np.ndarray]:
    """The folds that have rows and leave the rest a level for its values, and those levels."""
    assert problem.td.folds is not None
    every = list(range(problem.td.folds.count))
    left = problem.under(held_out=every).masses().sum(axis=1)
    folds = [fold for fold in every if 0 < left[fold] < (1 - 1e-12) * problem.masses().sum()]
    variants = problem.under(held_out=[ALL_ROWS, *folds])
    block = variants.extend(None, NONE)
    # At gamma = 1, a fold may hold the only terminated steps.
    levelled = np.linalg.matrix_rank(block.inverse) >= (variants.masses() > 0).sum(axis=1)
    usable = levelled[1:] | (not problem.intercept)
    return [fold for fold, good in zip(folds, usable) if good], block.base[1:][usable]

"""The fits of all the data and of every fold, followed together down a grid of beta."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtd.checkpoint import Journal
from streamtd.passes.problem import NONE, Problem
from streamtd.passes.td import ALL_ROWS
from streamtd.solvers.fits import Fit, positions
from streamtd.solvers.lctd import lctd
from streamtd.solvers.lstd import omp
from streamtd.solvers.systems import solve_any, submatrix
from streamtd.solvers.working_set import WorkingSet

SMALL = 100  # active features, up to which a point costs little more than its passes
SLACK = 0.3  # of beta: how far a fold's fit, which is only scored, may breach its conditions
_FAR = 3.0  # times the weights' own L1 norm; noise features alone move them by about 1
_FAINT = 0.2  # of a feature's diagonal entry; with less left, the feature lived in the fold


class Point(NamedTuple):
    """One beta's certified fit to all the data, and its fits without each fold."""

    fit: Fit
    folds: list[Fit]


class _SharedSet(WorkingSet):
    """Takes in only those of a fold's candidates that exceed its slack.

    A block costs the square of its size, and every fold has its own features near the bound.
    """

    def cover(self, fits: Sequence[Fit], beta: float, prune: bool = True) -> int:
        trimmed = [fits[0]]
        for fit in fits[1:]:
            over = fit.strengths > (1 + SLACK) * beta
            trimmed.append(
                fit._replace(candidates=fit.candidates[over], strengths=fit.strengths[over])
            )
        return super().cover(trimmed, beta, prune)


class FoldSolver:
    """`folds` are those that the rest of the log can do without. `first` is the point at w = 0."""

    def __init__(
        self,
        problem: Problem,
        journal: Journal,
        origin: Fit,
        method: str,
        refit: bool,
        earlier: "FoldSolver | None" = None,
    ) -> None:
        """`earlier` solved the same problem for another greedy policy, and is used up."""
        self.folds, intercepts = journal.remember(partial(_usable_folds, problem))
        self.first = Point(origin, [origin._replace(intercept=row) for row in intercepts])
        self._journal, self._refit = journal, refit and method != "omp"
        self._linear = not refit
        held_out = [ALL_ROWS, *self.folds]
        variants = problem.under(held_out=held_out)
        self._shared = _SharedSet(variants, journal)
        if earlier is not None and earlier.folds == self.folds:
            self._shared = earlier._shared.under(variants)
        # OMP's variants each take their own steps, so they cannot share passes.
        own = held_out if method == "omp" else []
        self._own = [WorkingSet(problem.under(held_out=[fold]), journal) for fold in own]

    def solve(self, beta: float, l2: float, last: Point, most_active: int | None) -> Point:
        """The next point, from the last. Only OMP keeps to `most_active`. Raises Stuck."""
        starts = [last.fit, *last.folds]
        if self._own:
            fits = [omp(w, beta, l2, start, most_active) for w, start in zip(self._own, starts)]
        elif self._linear and _expected_support(last.fit, beta) > SMALL:
            fits = self._linearised(beta, l2, last)
        else:
            fits = lctd(self._shared, beta, l2, starts, SLACK)
        return Point(fits[0]._replace(steps=last.fit.steps + fits[0].steps), fits[1:])

    def candidates(self, point: Point) -> list[Fit]:
        """What the user would get from each fold, at the point just solved."""
        if not self._refit:
            return point.folds
        return self._journal.remember(partial(self._on_supports, point.folds, 0.0))

    def _linearised(self, beta: float, l2: float, last: Point) -> list[Fit]:
        """The folds' fits with the support and signs of the whole, which needs no pivoting.

        L1 weights are continuous in the data, so this is right to first order; a refit's are not.
        Once a fold moves the weights by far more than their own size, the folds are solved again.
        """
        working = self._shared
        (fit,) = lctd(working, beta, l2, [last.fit])
        folds = self._journal.remember(partial(self._on_supports, [fit] * len(self.folds), beta))
        moved = max(np.abs(fold.on(fit.features) - fit.weights).sum() for fold in folds)
        self._linear = moved <= _FAR * np.abs(fit.weights).sum()
        if not self._linear:
            folds = lctd(working, beta, l2, [fit, *last.folds], SLACK)[1:]
        return [fit, *folds]

    def _on_supports(self, fits: list[Fit], beta: float) -> list[Fit]:
        """For each fold, the weights on its fit's support at which c is beta times their signs."""
        working, block, solved = self._shared, self._shared.block(), []
        diagonals = np.abs(block.matrix.diagonal(axis1=1, axis2=2))
        for variant, fit in enumerate(fits, 1):
            chosen = positions(fit.features, working.features)
            kept = diagonals[variant, chosen] > _FAINT * diagonals[0, chosen]
            chosen, signs = chosen[kept], np.sign(fit.weights[kept])
            with working.problem.runner.clock.phase("pivoting"):
                matrix = submatrix(block.matrix[variant], chosen, chosen)
                matrix.flat[:: len(chosen) + 1] += fit.l2
                weights = solve_any(matrix, block.b[variant, chosen] - beta * signs)
            fit = fit._replace(features=fit.features[kept], weights=weights)
            intercept = working.intercepts(fit.on(working.features), variant)
            solved.append(fit._replace(intercept=intercept, candidates=NONE, strengths=np.zeros(0)))
        return solved


def _expected_support(fit: Fit, beta: float) -> int:
    """About half of the candidates beyond a smaller beta will enter there."""
    return len(fit.features) + int(np.count_nonzero(fit.strengths > beta)) // 2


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

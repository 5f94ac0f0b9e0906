"""The features that a solver pivots on, their block of A, and the check against all the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from streamtd.checkpoint import Journal
from streamtd.passes.problem import NONE, Block, Problem
from streamtd.solvers.fits import Fit, breaches, positions, strongest, support_of
from streamtd.solvers.stepper import Homotopy
from streamtd.solvers.systems import Systems

_FEWEST_CANDIDATES = 192


class WorkingSet:
    """Its choice of features never depends on the memory budget, the threads or the shards."""

    def __init__(self, problem: Problem, journal: Journal) -> None:
        self.problem, self.journal = problem, journal
        self.features = NONE
        self.pivoting_fails = 0  # block pivoting's recent failures; many make it not worth trying
        self._block: Block | None = None
        self._mended: dict[int, tuple[np.ndarray, np.ndarray]] | None = None
        self._systems: dict[int, tuple[float, Systems]] = {}

    def under(self, problem: Problem) -> Self:
        """A working set for another greedy policy. It takes over a block that is dear to build."""
        other = type(self)(problem, self.journal)
        other.pivoting_fails = self.pivoting_fails
        if problem.follows_policies(len(self.features)):
            other.features, other._block, self._block = self.features, self._block, None
        return other

    def add(self, features: np.ndarray) -> int:
        """Take in those of the features that are new, and count them."""
        new = np.setdiff1d(features, self.features)
        self.features = np.concatenate([self.features, new])
        return len(new)

    def cover(self, fits: Sequence[Fit], beta: float, prune: bool = True) -> int:
        """Take in the fits' supports and strong candidates; drop the rest if they are many."""
        strong = [_likely(fit, beta) for fit in fits]
        wanted = np.unique(np.concatenate([*(fit.features for fit in fits), *strong]))
        if prune and len(self.features) > 1.2 * len(wanted) + 64:
            self.features = self.features[np.isin(self.features, wanted)]
        return self.add(wanted)

    def block(self) -> Block:
        """A and b on the features, of which only new rows and columns are computed."""
        block = self._block
        stale = block is not None and block.td is not self.problem.td
        if block is None or stale or not np.array_equal(block.features, self.features):
            self._block, self._mended = None, None if self._mended is None else {}
            if block is not None:
                known = np.isin(self.features, block.features)
                prefix = self.features[: len(known) if known.all() else known.argmin()]
                if not np.array_equal(prefix, block.features):
                    block = block.restricted(positions(prefix, block.features))
                    self._systems.clear()
                if stale:
                    block = self.problem.adapted(block)
            new = self.features[0 if block is None else len(block.features) :]
            self._block = self.problem.extend(block, new) if block is None or len(new) else block
        assert self._block is not None
        return self._block

    def family(self, l2: float, variant: int = 0) -> Homotopy:
        """The block problem for every beta, with its ridge."""
        block = self.block()
        matrix = block.matrix[variant]
        if l2:
            matrix = matrix.copy()
            matrix.flat[:: len(matrix) + 1] += l2
        return Homotopy(matrix, self._constants(variant)[0], self.features, self.problem.unit)

    def systems(self, l2: float, variant: int = 0) -> Systems:
        """The solver for `family`'s matrix, with the factors that it last computed."""
        if variant not in self._systems or self._systems[variant][0] != l2:
            self._systems[variant] = l2, Systems()
        return self._systems[variant][1]

    def intercepts(self, weights: np.ndarray, variant: int = 0) -> np.ndarray:
        """The intercepts that go with weights on the working set (one vector, or one a row)."""
        return self._constants(variant)[1] - weights @ self.block().lift[variant].T

    @contextmanager
    def mending(self) -> Iterator[None]:
        """Let b take up the round-off that each check reveals, so that a repeated solve is better.

        That round-off is particular to the weights checked, so it is forgotten afterwards.
        """
        self._mended = {}
        try:
            yield
        finally:
            self._mended = None

    def _constants(self, variant: int) -> tuple[np.ndarray, np.ndarray]:
        block = self.block()
        return (self._mended or {}).get(variant, (block.b[variant], block.base[variant]))

    def check(
        self,
        weights: np.ndarray,
        variants: Sequence[int],
        beta: float,
        l2: float,
        support_only: bool = False,
    ) -> Iterator[Fit]:
        """Each row of weights as a fit, certified by a full pass."""
        block = self.block()
        intercepts = np.array([self.intercepts(w, v) for w, v in zip(weights, variants)])
        answers = self.problem.correlations(self.features, weights, intercepts, np.array(variants))
        for w, intercept, variant, (c, constant) in zip(weights, intercepts, variants, answers):
            if self._mended is not None:
                correction = block.inverse[variant] @ constant
                exact = c[self.features] - block.coupling[variant] @ correction
                base = intercept + correction + block.lift[variant] @ w
                self._mended[variant] = exact + block.matrix[variant] @ w, base
            fit = Fit(
                *support_of(self.features, w), intercept, beta, l2, np.inf, 0, NONE, np.zeros(0)
            )
            yield certify(
                self.problem, fit, c, self.problem.intercept_breach(constant), support_only
            )


def _likely(fit: Fit, beta: float) -> np.ndarray:
    """The candidates beyond beta, and some near it. The worse the fit, the further c will move."""
    near = max(0.8 * beta, beta - 0.3 * abs(fit.strengths.max(initial=0) - beta))
    beyond = np.count_nonzero(fit.strengths >= beta)
    return fit.candidates[fit.strengths >= near][: 2 * beyond + 32]


def certify(
    problem: Problem, fit: Fit, c: np.ndarray, intercept_breach: float, support_only: bool = False
) -> Fit:
    """The fit with its violation and candidates, from c before the ridge, which is overwritten.

    With `support_only`, the conditions are LSTD's on the support: c = 0 there, and no others.
    """
    bound, limit = (0.0, np.inf) if support_only else (fit.beta, fit.beta)
    on = breaches(c[fit.features] - fit.l2 * fit.weights, fit.weights, bound).max(initial=0)
    strengths = np.abs(c, out=c)
    strengths[fit.features] = -1.0
    worst = np.max([on / problem.unit, (strengths.max() - limit) / problem.unit, intercept_breach])
    count = max(_FEWEST_CANDIDATES, len(fit.features) // 2)
    candidates = strongest(strengths, count, problem.unit)
    violation = float(np.nan_to_num(worst, nan=np.inf))
    problem.runner.on_check(fit.beta, len(fit.features), violation)
    return fit._replace(violation=violation, candidates=candidates, strengths=strengths[candidates])


def recheck(problem: Problem, fit: Fit, support_only: bool = False) -> Fit:
    """The fit, checked against a problem that it was not solved for, such as a new policy's."""
    variant = np.zeros(1, np.int64)
    ((c, constant),) = problem.correlations(
        fit.features, fit.weights[None], fit.intercept[None], variant
    )
    return certify(problem, fit, c, problem.intercept_breach(constant), support_only)


def origin(problem: Problem, c: np.ndarray) -> Fit:
    """The intercepts alone, which are the fixed point from `beta_max` up. c is theirs."""
    zero = np.zeros(0)
    fit = Fit(NONE, zero, problem.offset, problem.beta_max, 0.0, 0.0, 0, NONE, zero)
    return certify(problem, fit, c, problem.origin_breach)

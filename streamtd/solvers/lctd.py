"""LC-TD: solve exactly on a working set, check all features in one pass, and repeat."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamtd.solvers.block import Solved, block_pivoting, lemke
from streamtd.solvers.fits import CERTIFIED, Fit, Stuck
from streamtd.solvers.working_set import WorkingSet

_GOOD = 0.01 * CERTIFIED  # the aim; anything up to CERTIFIED is accepted when round-off forbids it
_PRUNING_ROUNDS = 12  # after these the working set only grows, so the loop must end
_MENDING_ROUNDS = 3
_PIVOTING_FAILS = 3


def lctd(
    working: WorkingSet,
    beta: float,
    l2: float,
    starts: Sequence[Fit],
    slack: float = 0.0,
    most_active: int | None = None,
) -> list[Fit]:
    """A fixed point of each variant of the problem, from a warm start each, sharing the passes.

    Variants after the first may breach their conditions by `slack`·beta. Raises Stuck if pivoting
    fails on the working set, which does not prove that the whole problem has no path, or if the
    support grows far beyond `most_active`.
    """
    fits = [fit._replace(steps=0) for fit in starts]
    allowed = [0.0] + [slack * beta / working.problem.unit] * (len(fits) - 1)
    unsolved, stalls, rounds = list(range(len(fits))), 0, 0
    with working.mending():
        while unsolved:
            added = working.cover(fits, beta, prune=rounds < _PRUNING_ROUNDS)
            stalls, rounds = stalls + (rounds > 0 and not added), rounds + 1
            if stalls > _MENDING_ROUNDS:
                raise Stuck("the active features are too close to collinear for float64", l2)
            step = partial(_round, working, beta, l2, fits, unsolved)
            solved, working.pivoting_fails = working.journal.remember(step)
            if solved is None:
                raise Stuck("pivoting found no fixed point", l2)
            for variant, fit in zip(unsolved, solved):
                fits[variant] = fit
            if most_active is not None and len(fits[0].features) > 1.5 * most_active + 64:
                raise Stuck("too many features are active", l2)
            good = CERTIFIED if stalls else _GOOD
            unsolved = [v for v in unsolved if fits[v].violation > max(good, allowed[v])]
    return fits


def _round(
    working: WorkingSet, beta: float, l2: float, fits: list[Fit], variants: list[int]
) -> tuple[list[Fit] | None, int]:
    solutions = []
    for variant in variants:
        solutions.append(_pivot(working, variant, beta, l2, fits[variant].on(working.features)))
        if solutions[-1].weights is None:
            return None, working.pivoting_fails
    weights = np.array([solution.weights for solution in solutions])
    checked = working.check(weights, variants, beta, l2)
    return [
        fit._replace(steps=fits[variant].steps + solution.steps)
        for fit, variant, solution in zip(checked, variants, solutions)
    ], working.pivoting_fails


def _pivot(working: WorkingSet, variant: int, beta: float, l2: float, start: np.ndarray) -> Solved:
    block, systems = working.family(l2, variant), working.systems(l2, variant)
    if not len(start):
        return Solved(start, 0)
    with working.problem.runner.clock.phase("pivoting"):
        if working.pivoting_fails < _PIVOTING_FAILS or beta == 0 or l2 > 0:
            solved = block_pivoting(block, beta, start, systems)
            working.pivoting_fails = working.pivoting_fails + 1 if solved.weights is None else 0
            if solved.weights is not None:
                return solved
        return lemke(block, beta, start, systems)

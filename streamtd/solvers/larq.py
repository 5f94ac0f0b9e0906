"""LARQ: the LARS-TD path along which the policy stays greedy, switching where two actions tie."""

from functools import partial

import numpy as np

from streamtd.checkpoint import Journal
from streamtd.passes.problem import Problem
from streamtd.solvers.fits import CERTIFIED, Fit, support_of
from streamtd.solvers.stepper import Stepper
from streamtd.solvers.systems import solve_regular
from streamtd.solvers.working_set import WorkingSet, recheck

_CANDIDATES = 24
_PATIENCE = 60  # knots, beyond two a feature, in which beta must make headway


def larq(
    problem: Problem, journal: Journal, beta: float, l2: float, origin: Fit, most_active: int | None
) -> tuple[list[Fit], str | None]:
    """Greedy fixed points at the knots from `beta_max` on, and why they end before beta, if so.

    The policy on a segment is the greedy one of its first knot, so no action is stored.
    """
    knots, signs = [origin._replace(l2=l2)], np.zeros((2, 0), np.int64)
    headway = min(1e-4, 0.1 / len(problem.runner.log))
    while knots[-1].beta > beta:
        step = partial(_next_knot, problem, knots[-1], signs, beta)
        knot, signs = journal.remember(step)
        if knot is None:
            return knots, "A is singular on the active features"
        knots.append(knot)
        if most_active is not None and signs.shape[1] > most_active:
            break
        window = _PATIENCE + 2 * signs.shape[1]
        if len(knots) > window and knot.beta > (1 - headway) * knots[-window].beta:
            return knots[: 1 - window], "no policy stays greedy beyond this point"
    return knots, None


def _next_knot(
    problem: Problem, knot: Fit, signs: np.ndarray, beta: float
) -> tuple[Fit | None, np.ndarray]:
    """`signs` holds the active features and their signs, which a zero weight does not tell."""
    working = WorkingSet(problem.under(problem.greedy(*knot[:3])), Journal())
    working.features = signs[0]
    working.add(knot.candidates[:_CANDIDATES])
    while True:
        family, features, p = working.family(knot.l2), working.features, signs.shape[1]
        sign_vector = np.r_[signs[1], np.zeros(len(features) - p)]
        # Solving afresh keeps the small jumps at policy switches from adding up.
        active = solve_regular(family.matrix[:p, :p].copy(), family.b[:p] - knot.beta * signs[1])
        if active is None:
            return None, signs
        weights = np.r_[np.where(active * signs[1] > 0, active, 0), np.zeros(len(features) - p)]
        stepper = Stepper(family, knot.beta, weights, sign_vector)
        passed, _ = stepper.advance(beta, 1)
        if not len(passed.t):
            return None, signs
        ends = np.array([weights, stepper.weights])
        share = working.problem.first_switch(features, ends, working.intercepts(ends))
        t = stepper.t if share == 1 else knot.beta + share * (stepper.t - knot.beta)
        point = (1 - share) * ends[0] + share * ends[1]
        support, non_zero = support_of(features, point)
        fit = knot._replace(
            features=support,
            weights=non_zero,
            intercept=working.intercepts(point),
            beta=t,
            steps=knot.steps + int(share == 1 and passed.changed[0] >= 0),
        )
        fit = recheck(problem.under(problem.greedy(*fit[:3])), fit)
        if working.add(fit.candidates[fit.strengths > t + 0.01 * CERTIFIED * problem.unit]):
            continue
        if fit.violation > CERTIFIED:
            return None, signs
        after = stepper.signs if share == 1 else sign_vector
        return fit, np.array([features[after != 0], after[after != 0]], np.int64)

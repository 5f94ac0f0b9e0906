"""LSTD on chosen features (c = 0 on them), and OMP-TD, which chooses them greedily."""

from functools import partial

import numpy as np

from streamtd.passes.problem import NONE
from streamtd.solvers.fits import CERTIFIED, Fit, Stuck, positions, strongest
from streamtd.solvers.systems import solve_any, submatrix
from streamtd.solvers.working_set import WorkingSet
from streamtd.system.memory import require

_MENDING_ROUNDS = 3
_GUESSES = 16  # greedy steps taken on the working set before one pass checks them all


def lstd(working: WorkingSet, l2: float) -> Fit:
    """Plain or ridge LSTD on every feature: the one method that forms k × k."""
    k = working.problem.size
    remedy = "use method='lctd', whose memory grows with the active features only"
    require(64 * k * k, f"LSTD on {k:,} features", remedy)
    return refit(working, np.arange(k), 0.0, l2)._replace(steps=k)


def refit(working: WorkingSet, features: np.ndarray, beta: float, l2: float) -> Fit:
    """LSTD on these features alone. `beta` is only recorded."""
    working.add(features)
    chosen = positions(features, working.features)

    def solve() -> Fit:
        family, weights = working.family(l2), np.zeros(len(working.features))
        with working.problem.runner.clock.phase("pivoting"):
            weights[chosen] = solve_any(submatrix(family.matrix, chosen, chosen), family.b[chosen])
        (fit,) = working.check(weights[None], [0], beta, l2, support_only=True)
        unweighted = fit.strengths[np.isin(fit.candidates, features)].max(initial=0)
        return fit._replace(violation=max(fit.violation, unweighted / working.problem.unit))

    with working.mending():
        for _ in range(_MENDING_ROUNDS):
            fit = working.journal.remember(solve)
            if fit.violation <= CERTIFIED:
                return fit
    raise Stuck("A is singular on the chosen features", l2)


def omp(working: WorkingSet, beta: float, l2: float, start: Fit, most_active: int | None) -> Fit:
    """From `start`, add the feature with the largest |c| and refit, until none exceeds beta."""
    fit, refused = refit(working, start.features, beta, l2), NONE
    threshold = beta + 0.01 * CERTIFIED * working.problem.unit
    room = working.problem.size if most_active is None else most_active
    support = fit.features
    while len(support) < room and _pick(fit, np.r_[support, refused], threshold) >= 0:
        working.cover([fit._replace(features=support)], beta)
        guesses = min(_GUESSES, room - len(support))
        step = partial(_greedy_steps, working, fit, support, refused, threshold, guesses)
        fit, support, refused = working.journal.remember(step)
    if fit.violation > CERTIFIED:
        fit = refit(working, support, beta, l2)
    return fit._replace(steps=len(support) - len(start.features))


def _pick(fit: Fit, barred: np.ndarray, threshold: float) -> int:
    allowed = fit.candidates[~np.isin(fit.candidates, barred) & (fit.strengths > threshold)]
    return int(allowed[0]) if len(allowed) else -1


def _greedy_steps(
    working: WorkingSet,
    fit: Fit,
    support: np.ndarray,
    refused: np.ndarray,
    threshold: float,
    most: int,
) -> tuple[Fit, np.ndarray, np.ndarray]:
    """Guess the next steps from the working set alone, and keep those that all features confirm."""
    family, features = working.family(fit.l2), working.features
    order, supports = np.argsort(features), [support]
    points: list[np.ndarray] = []
    pick = _pick(fit, np.r_[support, refused], threshold)
    while pick >= 0 and len(points) < most:
        chosen = positions(np.r_[supports[-1], pick], features)
        solution = working.systems(fit.l2).solve(family.matrix, chosen, family.b)
        if solution is None:
            break
        supports.append(features[chosen])
        points.append(solution)
        strengths = np.abs(family.b - family.matrix @ points[-1])
        strengths[np.isin(features, np.r_[supports[-1], refused])] = 0
        best = order[strongest(strengths[order], 1, family.unit)[0]]
        pick = int(features[best]) if strengths[best] > threshold else -1
    if not points:  # with this feature, A would be singular
        return fit, support, np.r_[refused, pick]
    checked = working.check(
        np.array(points), [0] * len(points), fit.beta, fit.l2, support_only=True
    )
    for fit, support, later in zip(checked, supports[1:], [*supports[2:], None]):
        if later is None or _pick(fit, np.r_[support, refused], threshold) != later[-1]:
            return fit, support, refused
    raise AssertionError("the last guess always ends the loop")

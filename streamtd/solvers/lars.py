"""LARS-TD: the exact path, followed on a working set and proved against all features in batches."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtd.passes.problem import NONE
from streamtd.solvers.fits import CERTIFIED, Fit, Stretch, Stuck, positions, support_of
from streamtd.solvers.lctd import lctd
from streamtd.solvers.screening import blocking, screen
from streamtd.solvers.stepper import End, Knots, Stepper
from streamtd.solvers.working_set import WorkingSet, recheck

_FEWEST_KNOTS = 512  # followed before they are proved

_REASONS = {
    End.RAY: "the path leaves on a ray",
    End.SINGULAR: "the active features are too close to collinear for float64",
    End.PAUSED: "the path winds on far longer than its support is large",
}


class Round(NamedTuple):
    """The knots that were proved, features that the working set lacked, and how the curve ended."""

    proved: Stretch
    missing: np.ndarray
    end: int


def lars(
    working: WorkingSet, beta: float, l2: float, hint: Fit, most_active: int | None = None
) -> tuple[Fit, list[Stretch]]:
    """The path from `beta_max` down to beta, or to where a feature would exceed `most_active`.

    Returns its last point, certified by a pass of its own, and its knots. Raises Stuck.
    `hint` only seeds the working set.
    """
    if most_active is None and not len(working.features):
        with suppress(Stuck):  # a few cheap passes find nearly every feature that the path needs
            lctd(working, beta, l2, [hint])
    working.cover([hint], beta, prune=False)
    working.add(hint.candidates[:1])
    trail: list[Stretch] = []
    signs: dict[int, float] = {}
    knots = widest = 0
    while True:
        step = partial(_round, working, beta, l2, trail[-1] if trail else None, signs, most_active)
        proved, missing, end = working.journal.remember(step)
        trail += [proved] * bool(len(proved.betas))
        for feature, sign in zip(proved.changed.tolist(), proved.signs.tolist()):
            signs[feature] = sign
        signs = {feature: sign for feature, sign in signs.items() if sign}
        knots, widest = knots + len(proved.betas), max(widest, len(signs))
        if working.add(missing):
            continue
        if End(end) is End.TARGET:
            break
        if End(end) is not End.PAUSED or knots > _patience(widest):
            raise Stuck(_REASONS[End(end)], l2, trail)
    last = trail[-1]
    support, weights = support_of(last.features, last.weights[-1])
    fit = hint._replace(
        features=support,
        weights=weights,
        intercept=last.intercepts[-1],
        beta=float(last.betas[-1]),
        l2=l2,
        steps=sum(int(np.count_nonzero(stretch.changed >= 0)) for stretch in trail),
    )
    fit = working.journal.remember(partial(recheck, working.problem, fit))
    if fit.violation > CERTIFIED:
        raise Stuck(_REASONS[End.SINGULAR], l2, trail)
    return fit, trail


def _patience(active: int) -> float:
    """The knots after which a path is taken to have no end: more where they are cheap to keep."""
    return np.clip(5e6 / (active + 50), 20 * (active + 50), 200 * (active + 50))


def _round(
    working: WorkingSet,
    beta: float,
    l2: float,
    before: Stretch | None,
    signs: dict[int, float],
    most_active: int | None,
) -> Round:
    family, features = working.family(l2), working.features
    weights, sign_vector = np.zeros(len(features)), np.zeros(len(features))
    sign_vector[positions(np.array(list(signs), np.int64), features)] = list(signs.values())
    t, pin = max(float(np.abs(family.b).max()), beta), -1
    if before is not None:
        weights[positions(before.features, features)] = before.weights[-1]
        t, pin = before.betas[-1], int(positions(before.changed[-1:], features)[0])
    with working.problem.runner.clock.phase("pivoting"):
        stepper = Stepper(family, t, weights, sign_vector, pin)
        knots, end = _follow(stepper, beta, len(signs), most_active)
    betas = knots.t
    changed = np.where(knots.changed < 0, -1, features[knots.changed])
    intercepts = working.intercepts(knots.weights)
    stretch = Stretch(features, knots.weights, intercepts, betas, 0 * betas, changed, knots.sign)
    violations, missing = screen(working, stretch, l2) if len(betas) else (betas, NONE)
    good = int(np.argmax(np.r_[violations, np.inf] > CERTIFIED))
    if good < len(betas):
        end = End.SINGULAR  # unless features were missing
    elif end is End.RAY:
        missing = blocking(working, stepper)
    return Round(stretch._replace(violations=violations).first(good), missing, end.value)


def _follow(
    stepper: Stepper, beta: float, active: int, most_active: int | None
) -> tuple[Knots, End]:
    batches: list[Knots] = []
    room, end = max(_FEWEST_KNOTS, len(stepper.weights)), End.PAUSED
    while end is End.PAUSED and room > 0:
        batch, end = stepper.advance(beta, room)
        sizes = active + np.cumsum(np.where(batch.sign, 1, -1))
        if most_active is not None and (sizes > most_active).any():
            batch = Knots(*(part[: np.argmax(sizes > most_active) + 1] for part in batch))
            batch.changed[-1], batch.sign[-1], end = -1, 0, End.TARGET
        batches.append(batch)
        room, active = room - len(batch.t), int(np.count_nonzero(stepper.signs))
    return Knots(*map(np.concatenate, zip(*batches))), end

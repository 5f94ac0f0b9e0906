"""Proving a stretch of path against the features outside the working set, in a few passes.

c is computed in full at a few anchor knots. Between two anchors, the weights stray only a little
from a straight line, and Cauchy-Schwarz bounds what that does to any c. The few features that the
bound cannot clear are computed exactly, at every knot.
"""

from itertools import pairwise

import numpy as np

from streamtd.passes.problem import NONE
from streamtd.solvers.fits import CERTIFIED, Stretch, breaches, strongest
from streamtd.solvers.stepper import Stepper
from streamtd.solvers.working_set import WorkingSet

_ANCHORS = 12
_FEWEST_SUSPECTS = 1024
_BREACH = 0.01 * CERTIFIED


def screen(working: WorkingSet, stretch: Stretch, l2: float) -> tuple[np.ndarray, np.ndarray]:
    """Each knot's violation (infinite once one needs more features), and those features."""
    screening = _Screening(working, stretch, l2)
    pending = [(0, len(stretch.betas) - 1)]
    while pending:
        first, last = pending.pop(0)
        if first < screening.first_bad:
            pending += screening.between(first, last)
    screening.settle_suspects()
    screening.violations[screening.first_bad :] = np.inf
    return screening.violations, np.concatenate(screening.missing)


class _Screening:
    def __init__(self, working: WorkingSet, stretch: Stretch, l2: float) -> None:
        self.problem, self.stretch, self.l2 = working.problem, stretch, l2
        family = working.family(l2)
        inside = family.b - stretch.weights @ family.matrix.T
        worst = breaches(inside, stretch.weights, stretch.betas[:, None]).max(axis=1, initial=0)
        self.violations = np.nan_to_num(worst / family.unit, nan=np.inf)
        self.first_bad = len(stretch.betas)
        self.missing, self.suspects = [NONE], [NONE]
        self.most = max(_FEWEST_SUSPECTS, len(stretch.features))
        self.inside = inside

    def between(self, first: int, last: int) -> list[tuple[int, int]]:
        """Check anchors from one knot to another. Returns the gaps that need closer anchors."""
        problem, stretch = self.problem, self.stretch
        outsiders = problem.size > len(stretch.features)
        anchors = np.unique(np.linspace(first, last, _ANCHORS if outsiders else 3).round()).astype(
            int
        )
        gaps = list(pairwise(anchors.tolist()))
        bounded = outsiders and len(anchors) <= last - first
        margins = self._margins(gaps) if bounded else []
        norms = np.sqrt(problem.diagonal()) if bounded else np.zeros(0)
        answers = problem.correlations(
            stretch.features, stretch.weights[anchors], stretch.intercepts[anchors], 0 * anchors
        )
        wide, earlier = [], np.zeros(0)
        for number, (knot, (c, constant)) in enumerate(zip(anchors, answers)):
            before = anchors[max(number - 1, 0)]
            exact = c[stretch.features] - self.l2 * stretch.weights[knot]
            error = np.abs(exact - self.inside[knot]).max() / problem.unit
            near = slice(min(before + 1, knot), knot + 1)
            self.violations[near] += np.nan_to_num(
                error + problem.intercept_breach(constant), nan=1
            )
            excess = np.abs(c, out=c)
            excess -= stretch.betas[knot]
            excess[stretch.features] = -np.inf
            self._note(knot, excess)
            if bounded and knot - before > 1 and before < self.first_bad:
                drift, lag = margins[number - 1]
                room = -lag - np.maximum(earlier, excess)
                room[stretch.features] = 0
                suspects = np.setdiff1d(
                    np.flatnonzero(norms > room / drift), stretch.features, True
                )
                if len(suspects) <= self.most:
                    self.suspects.append(suspects)
                elif knot < self.first_bad:
                    wide.append((before, knot))
                else:  # not worth proving: the path is followed again from here
                    self.first_bad = min(self.first_bad, before + 1)
            earlier = excess
        return wide

    def _margins(self, gaps: list[tuple[int, int]]) -> list[tuple[float, float]]:
        """For each gap: how far its knots stray from the line between its ends, in c and beta."""
        stretch = self.stretch
        points = np.c_[stretch.weights, stretch.intercepts, stretch.betas]
        strays = []
        for first, last in gaps:
            betas = stretch.betas[first : last + 1]
            share = np.clip((betas[1:] - betas[0]) / ((betas[-1] - betas[0]) or np.inf), 0, 1)
            line = points[first] + share[:, None] * (points[last] - points[first])
            strays.append(points[first + 1 : last + 1] - line)
        stray, n = np.concatenate(strays), len(stretch.features)
        drift = self.problem.drift(stretch.features, stray[:, :n], stray[:, n:-1])
        starts = [first - gaps[0][0] for first, _ in gaps]
        drifts = np.maximum(np.maximum.reduceat(drift, starts), 1e-16 * self.problem.unit)
        return list(zip(drifts * (1 + 1e-9), np.maximum.reduceat(-stray[:, -1], starts).clip(0)))

    def _note(self, knot: int, excess: np.ndarray) -> None:
        """Record by how much features outside the working set exceed beta at a knot."""
        worst = excess.max() / self.problem.unit
        self.violations[knot] = max(self.violations[knot], worst)
        if worst > _BREACH:
            self.first_bad = min(self.first_bad, knot)
            close = excess + 0.05 * self.stretch.betas[knot]
            self.missing.append(strongest(close, self.most // _ANCHORS, self.problem.unit))

    def settle_suspects(self) -> None:
        stretch = self.stretch.first(len(self.stretch.betas))
        suspects = np.unique(np.concatenate(self.suspects))
        for start in range(0, len(suspects), 2 * self.most):
            some = suspects[start : start + 2 * self.most]
            c = self.problem.few_correlations(
                some, stretch.features, stretch.weights, stretch.intercepts
            )
            excess = np.abs(c) - stretch.betas[:, None]
            worst = excess.max(axis=1) / self.problem.unit
            np.maximum(self.violations, worst, out=self.violations)
            if (worst > _BREACH).any():
                self.first_bad = min(self.first_bad, int(np.argmax(worst > _BREACH)))
                self.missing.append(some[excess.max(axis=0) > _BREACH * self.problem.unit])


def blocking(working: WorkingSet, stepper: Stepper) -> np.ndarray:
    """The features outside the working set whose bounds cut the ray that the stepper ended on."""
    problem, (beta_rate, rates) = working.problem, stepper.ray()
    if problem.size == len(working.features):
        return NONE
    family = stepper.family
    length = problem.unit / (
        max(abs(beta_rate), (np.abs(family.matrix) @ np.abs(rates)).max()) or 1
    )
    points = np.array([stepper.weights, stepper.weights + length * rates])
    (near, _), (far, _) = problem.correlations(
        working.features, points, working.intercepts(points), np.zeros(2, np.int64)
    )
    closing = np.abs(far - near) - length * beta_rate
    closing[working.features] = 0
    blockers = np.flatnonzero(closing > _BREACH * problem.unit)
    gaps = np.maximum(stepper.t - (np.sign(far - near) * near)[blockers], 0)
    nearness = closing[blockers] / (closing[blockers] + gaps)
    return blockers[strongest(nearness, _FEWEST_SUSPECTS // 4, 1.0)]

"""A log, a dictionary and a TD structure as the solvers see them: A, b and c, scaled and averaged.

Feature `a·k + j` is state feature j under action a; any shared features follow the last action's.
The intercepts are eliminated from A and b by a Schur complement, so every feature that a solver
meets is penalised.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from streamtd.errors import DataError
from streamtd.features.base import Dictionary
from streamtd.features.sum import Sum
from streamtd.linear import LinearValues
from streamtd.passes.blocks import CONSTANTS, Blocks, PolicyChange
from streamtd.passes.correlations import Correlations, Drift, Squares
from streamtd.passes.policies import GreedyPolicy, Policy
from streamtd.passes.products import gather
from streamtd.passes.runner import Runner
from streamtd.passes.sharing import totals, with_shared_block
from streamtd.passes.switches import FirstSwitch
from streamtd.passes.td import ALL_ROWS, TD, Census
from streamtd.system.memory import require

Scaling = Literal["none", "stored", "all"]

NONE = np.zeros(0, np.int64)
_ROUND_OFF = 1e-14  # of |φ|·|value|: a beta_max below this is no signal
_SWITCH = 1e-11  # of |value|: a lead that greedy choice no longer takes for a tie
_FLOOR = 1e-6  # of the same: the least unit in which a violation is measured
_WORTH_ADAPTING = 2e8  # rows × features²: some milliseconds, which repay one more pass


class Block(NamedTuple):
    """A and b on some features, for each variant of a problem (the first axis).

    The intercepts that go with the weights w are `base − lift @ w`.
    """

    features: np.ndarray
    matrix: np.ndarray
    b: np.ndarray
    base: np.ndarray
    lift: np.ndarray
    coupling: np.ndarray  # A[features, intercepts]
    across: np.ndarray  # A[intercepts, features]
    constants: np.ndarray  # A[intercepts, intercepts], and then their TD errors at w = 0
    inverse: np.ndarray  # of A[intercepts, intercepts]
    td: TD

    def restricted(self, keep: np.ndarray) -> "Block":
        matrix = np.empty((len(self.matrix), len(keep), len(keep)))
        for whole, part in zip(self.matrix, matrix):
            gather(whole, keep, keep, part)
        return self._replace(
            features=self.features[keep],
            matrix=matrix,
            b=self.b[:, keep],
            lift=self.lift[:, :, keep],
            coupling=self.coupling[:, keep],
            across=self.across[:, :, keep],
        )


class Problem:
    """Answers "A and b on this set" and "c for these weights". Call `calibrate` before either.

    Variant i of the problem leaves out the fold `held_out[i]`.
    """

    def __init__(self, runner: Runner, dictionary: Dictionary, td: TD, intercept: bool) -> None:
        self.runner, self.td, self.intercept = runner, td, intercept
        self.dictionary, self.shift = dictionary.shifted() if intercept else (dictionary, None)
        self.size = dictionary.size * (td.actions + td.shared)
        self.held_out = np.array([ALL_ROWS])
        self.offset = np.zeros(td.actions)
        self.scales: np.ndarray | None = None
        self.beta_max = self.unit = self.intercept_unit = self.origin_breach = 0.0
        self._diagonal: list[np.ndarray] = []  # shared with the problems derived from this one
        self._mass, self.dropped = np.array([[float(len(runner.log))]]), 0
        if td.labels is not None or td.folds or "sample_weights" in runner.log.keys:
            census = runner.run(Census(td))
            self._mass, self.dropped = census["mass"], int(census["dropped"])
        if not self._mass.any():
            raise DataError(
                "no transition has a known next action, so nothing is left to learn from; log "
                "whole episodes or next_actions, give a policy, or use target='v'"
            )

    def under(self, policy: Policy | None = None, held_out: list[int] | None = None) -> "Problem":
        """The same problem, scales and units with another policy, or with other variants."""
        other = copy.copy(self)
        other.td = replace(self.td, policy=policy or self.td.policy)
        other.held_out = self.held_out if held_out is None else np.array(held_out)
        return other

    def masses(self) -> np.ndarray:
        """(variants, actions): the weight of the rows that each variant learns each action from."""
        return (np.arange(len(self._mass)) != self.held_out[:, None]) @ self._mass

    def calibrate(self, scaling: Scaling) -> np.ndarray:
        """Fit the intercepts alone, and set the scales and `beta_max`. Returns c at w = 0."""
        for _ in range(2 if self.intercept else 0):  # the second fit mends the first's round-off
            self.offset = self.extend(None, NONE).base[0]
        values = self.values(NONE, np.zeros((1, 0)), self.offset[None])
        moments = scaling != "none"
        sums = self._sweep(Correlations(self.td, self.dictionary, values, self.held_out, moments))
        c, total, magnitude = sums["c"], self._mass.sum(), self.dictionary.magnitude
        c /= total
        if moments:
            square = np.divide(sums["squares"], total, out=sums["squares"])
            c, mean = c[:-1], c[-1]
            self.scales = self.dictionary.scales(mean, square, stored_only=scaling == "stored")
            if scaling == "stored" and self.td.shared and isinstance(self.dictionary, Sum):
                self.dictionary.level(self.scales, mean, square)
            c /= self.scales
            magnitude = float((np.sqrt(square) / self.scales).max())
        c = self.of_all_features(c)
        self.beta_max = float(max(c.max(), -c.min()))
        size = self.runner.log.reward_scale + float(np.abs(self.offset).max())
        if not np.isfinite(self.beta_max * magnitude**2):
            raise DataError("the features overflow on these states; rescale the state columns")
        self.unit = max(self.beta_max, _FLOOR * size * magnitude) or 1.0
        self.intercept_unit = max(self.unit, _FLOOR * size)
        self.origin_breach = self.intercept_breach(sums["constant"] / total)
        if self.beta_max <= _ROUND_OFF * size * magnitude:
            self.origin_breach = max(self.origin_breach, self.beta_max / self.unit)
            self.beta_max = 0.0
        return c.ravel()

    def scale(self, features: np.ndarray) -> np.ndarray:
        """The divisors of these features."""
        k = self.dictionary.size
        return np.ones(len(features)) if self.scales is None else self.scales[features % k]

    def of_all_features(self, own: np.ndarray) -> np.ndarray:
        """Sums over rows, by action and state feature, with those of any shared features."""
        return with_shared_block(own) if self.td.shared else own

    def raw(self, features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(l, p) scaled weights as the actions' total weights, in the features' own units."""
        unscaled = weights / self.scale(features)
        return totals(features, unscaled, self.dictionary.size, self.td.actions)

    def values(
        self, features: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> LinearValues:
        """The value functions of (l, p) scaled weights and (l, actions) intercepts."""
        return LinearValues(self.dictionary, *self.raw(features, weights), intercepts)

    def greedy(self, features: np.ndarray, weights: np.ndarray, intercept: np.ndarray) -> Policy:
        """The greedy policy of a Q-function, among the actions that the first variant has seen."""
        seen = np.where(self.masses()[0] > 0, intercept, -np.inf)
        return GreedyPolicy(self.values(features, weights[None], seen[None]), np.arange(len(seen)))

    def extend(self, old: Block | None, new: np.ndarray) -> Block:
        """The block with more features, from one pass over the new rows and columns only."""
        kept = NONE if old is None else old.features
        n, known, variants = len(kept) + len(new), len(kept), len(self.held_out)
        require(
            8 * n * n * (4 + 4 * variants),
            f"a working set of {n:,} features",
            "raise beta or set max_active, so that fewer features are active",
        )
        pairs = [("new", "new"), ("new", "old"), ("new", CONSTANTS), (CONSTANTS, CONSTANTS)]
        pairs += [("old", "new")] * (self.td.gamma > 0) + [(CONSTANTS, "new")] * self.intercept
        parts = self._parts({"old": kept, "new": new}, pairs)
        constants = parts[CONSTANTS, CONSTANTS]
        base, inverse = self._intercepts(constants) if old is None else (old.base, old.inverse)
        coupling, b = parts["new", CONSTANTS][:, :, :-1], parts["new", CONSTANTS][:, :, -1]
        b = b - np.einsum("vna,va->vn", coupling, base - self.offset)
        across = parts.get((CONSTANTS, "new"), np.zeros((variants, self.td.actions, len(new))))
        matrix = np.empty((variants, n, n))
        matrix[:, known:, known:], matrix[:, known:, :known] = (
            parts["new", "new"],
            parts["new", "old"],
        )
        matrix[:, :known, known:] = parts.get(("old", "new"), parts["new", "old"].swapaxes(1, 2))
        if old is not None:
            matrix[:, :known, :known] = old.matrix
            b, across = np.concatenate([old.b, b], 1), np.concatenate([old.across, across], 2)
            coupling = np.concatenate([old.coupling, coupling], 1)
        lift = inverse @ across
        if self.intercept:
            matrix[:, known:] -= coupling[:, known:] @ lift
            matrix[:, :known, known:] -= coupling[:, :known] @ lift[:, :, known:]
        features = np.concatenate([kept, new])
        return Block(features, matrix, b, base, lift, coupling, across, constants, inverse, self.td)

    def follows_policies(self, features: int) -> bool:
        """Whether a block of so many features is better adapted to a new policy than rebuilt."""
        return not self.td.horizon and len(self.runner.log) * features**2 > _WORTH_ADAPTING

    def adapted(self, old: Block) -> Block:
        """Another greedy policy's block, mended by the rows whose next action differs."""
        pairs = [("all", "all"), ("all", CONSTANTS), (CONSTANTS, CONSTANTS)]
        pairs += [(CONSTANTS, "all")] * self.intercept
        gains = self._parts({"all": old.features}, pairs, old.td)
        constants = old.constants + gains[CONSTANTS, CONSTANTS]
        base, inverse = self._intercepts(constants)
        coupling = old.coupling + gains["all", CONSTANTS][:, :, :-1]
        across = old.across + gains.get((CONSTANTS, "all"), 0)
        lift, matrix = inverse @ across, gains["all", "all"]
        # Undo the old elimination of the intercepts, and make the new one.
        both = np.concatenate([old.coupling, -coupling], 2)
        levels = np.concatenate([old.base - self.offset, base - self.offset], 1)
        b = old.b + gains["all", CONSTANTS][:, :, -1] + np.einsum("vna,va->vn", both, levels)
        matrix += old.matrix
        matrix += both @ np.concatenate([old.lift, lift], 1)
        return Block(
            old.features, matrix, b, base, lift, coupling, across, constants, inverse, self.td
        )

    def few_correlations(
        self, rows: np.ndarray, features: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> np.ndarray:
        """(l, len(rows)) entries of c in the first variant, at a cost that does not grow with k."""
        parts = self._parts(
            {"rows": rows, "used": features}, [("rows", "used"), ("rows", CONSTANTS)]
        )
        constants = np.c_[self.offset - intercepts, np.ones(len(weights))]
        return constants @ parts["rows", CONSTANTS][0].T - weights @ parts["rows", "used"][0].T

    def correlations(
        self,
        features: np.ndarray,
        weights: np.ndarray,
        intercepts: np.ndarray,
        variants: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each row of weights: c of all features (before any ridge), and c of the intercepts.

        As many rows share a pass as the memory budget allows.
        """
        together = max(1, self.runner.memory // 2 // (8 * self.size * min(self.runner.workers, 2)))
        masses = self.masses().sum(axis=1)[variants]
        for first in range(0, len(weights), together):
            some = slice(first, first + together)
            values = self.values(features, weights[some], intercepts[some])
            held_out = self.held_out[variants[some]]
            sums = self._sweep(Correlations(self.td, self.dictionary, values, held_out))
            if self.scales is not None:
                sums["c"] /= self.scales
            cs = sums["c"].reshape(len(held_out), self.td.actions, -1)
            constants = sums["constant"].reshape(len(held_out), -1)
            for c, constant, mass in zip(cs, constants, masses[some]):
                yield self.of_all_features(np.divide(c, mass, out=c)).ravel(), constant / mass

    def intercept_breach(self, constant: np.ndarray) -> float:
        """The intercepts' share of the violation."""
        return float(np.abs(constant).max()) / self.intercept_unit if self.intercept else 0.0

    def diagonal(self) -> np.ndarray:
        """The mean square of every feature."""
        if not self._diagonal:
            squares = self._sweep(Squares(self.td, self.dictionary))["squares"]
            squares /= self._mass.sum() * (1 if self.scales is None else self.scales**2)
            self._diagonal.append(self.of_all_features(squares).ravel())
        return self._diagonal[0]

    def drift(
        self, features: np.ndarray, changes: np.ndarray, intercepts: np.ndarray
    ) -> np.ndarray:
        """For each change of the weights, a bound on the change of `c[j] / sqrt(diagonal[j])`."""
        decay = self.td.gamma * self.td.trace
        if decay == 1 or (decay and ("sample_weights" in self.runner.log.keys or self.dropped)):
            return np.full(len(changes), np.inf)
        squares = self.runner.run(Drift(self.td, self.values(features, changes, intercepts)))
        return np.sqrt(squares["squares"] / self._mass.sum()) / (1 - decay)

    def first_switch(
        self, features: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> float:
        """The share of the way between two points for which the policy stays greedy."""
        size = max(
            np.abs(intercepts).max(), self.runner.log.reward_scale / max(1 - self.td.gamma, 0.01)
        )
        ends = self.values(features, weights, intercepts)
        job = FirstSwitch(self.td, ends, self.masses()[0] > 0, _SWITCH * size)
        return float(self.runner.run(job)["share"][0])

    def _sweep(self, job: Correlations | Squares) -> dict[str, np.ndarray]:
        self.runner.full_passes += 1
        return self.runner.run(job)

    def _parts(
        self, groups: dict[str, np.ndarray], pairs: list[tuple[str, str]], before: TD | None = None
    ) -> dict[tuple[str, str], np.ndarray]:
        """The scaled means of `Blocks` by variant, or their gain since the policy of `before`."""
        present = {name: index for name, index in groups.items() if len(index)}
        counted = np.arange(len(self._mass)) != self.held_out[:, None]
        alone = len(self.held_out) == 1
        pools = counted[0] - 1 if alone else np.arange(len(self._mass))
        asked = [pair for pair in pairs if set(pair) <= {CONSTANTS, *present}]
        job = self.td, self.dictionary, present, asked, pools, self.offset
        sums = self.runner.run(Blocks(*job) if before is None else PolicyChange(before, *job))
        scales = {name: self.scale(index) for name, index in groups.items()}
        masses, parts = self.masses().sum(axis=1), {}
        for left, right in pairs:
            rows = scales.get(left, np.ones(self.td.actions))
            columns = scales.get(right, np.ones(self.td.actions + 1))
            part = sums.pop(f"{left} {right}", None)
            if part is None:
                part = np.zeros((len(masses), len(rows), len(columns)))
            elif not alone:
                part = np.tensordot(counted.astype(float), part, 1)
            part *= 1 / (masses[:, None, None] * rows[:, None])
            parts[left, right] = part if self.scales is None else np.divide(part, columns, out=part)
        return parts

    def _intercepts(self, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each variant's intercepts at w = 0, and the inverse of their block of A."""
        matrices, residuals = constants[:, :, :-1], constants[:, :, -1]
        inverses = np.zeros_like(matrices)
        for matrix, inverse, mass, fold in zip(matrices, inverses, self.masses(), self.held_out):
            seen, share = mass > 0, mass[mass > 0] / mass.sum()
            if fold == ALL_ROWS and matrix[:, ~seen].any():
                assert self.td.labels is not None
                label = self.td.labels[matrix.any(axis=0) & ~seen][0].item()
                raise DataError(
                    f"the policy takes the action {label!r}, but every row with that action is "
                    "dropped or has no weight, so its value is unknown; log more of it"
                )
            if self.intercept:
                left, sizes, right = np.linalg.svd(matrix[seen][:, seen] / share[:, None])
                if fold == ALL_ROWS and sizes[-1] < 1e-12:
                    raise DataError(
                        "with gamma = 1 and no terminated step under the policy, values have no "
                        "level; use gamma < 1, mark real ends as terminated, or drop the intercept"
                    )
                reciprocals = 1 / np.where(sizes < 1e-12, np.inf, sizes)
                inverse[np.ix_(seen, seen)] = right.T * reciprocals @ left.T / share
        return self.offset + np.einsum("vab,vb->va", inverses, residuals), inverses

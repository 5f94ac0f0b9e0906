"""What makes a log a TD problem: the discount, traces, actions, the policy and the folds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.policies import LoggedPolicy, Policy, action_codes
from streamtd.store.layout import CONTINUES, TERMINATED
from streamtd.store.log import Log
from streamtd.system.jit import kernel

ALL_ROWS = -1  # the variant of a problem that holds no fold out
_NEGLIGIBLE = 1e-18  # a trace that has decayed to this is lost in round-off
_EPISODES_A_FOLD = 4


@dataclass(frozen=True)
class Folds:
    """A division of the log by episode or, when episodes are few, into contiguous runs of rows."""

    count: int
    by_episode: bool
    transitions: int

    @classmethod
    def of(cls, log: Log, count: int = 5) -> "Folds":
        return cls(count, log.summary["episodes"] >= _EPISODES_A_FOLD * count, len(log))

    def of_rows(self, chunk: Chunk) -> np.ndarray:
        if self.by_episode:
            return chunk.episodes % self.count
        return np.arange(chunk.row, chunk.row + chunk.n) * self.count // self.transitions


class Steps(NamedTuple):
    """A chunk's TD errors are `weights · rewards − Σ_a here[a]·Q_a(s) + Σ_a there[a]·Q_a(s′)`."""

    weights: np.ndarray  # the sample weights; zero for a dropped row
    actions: np.ndarray  # positions among the labels; 0 for V
    here: np.ndarray  # (actions, n)
    there: np.ndarray  # (actions, n): with the discount, the policy and termination
    decay: np.ndarray | None  # how much of the next row's traced error a row takes on
    dropped: int  # rows whose next action is unknown


@dataclass(frozen=True)
class TD:
    """`labels` and `policy` are None for a state-value function.

    With `shared`, a Q-function has one more block of features, which counts under every action.
    """

    gamma: float
    trace: float = 0.0
    labels: np.ndarray | None = None
    policy: Policy | None = None
    folds: Folds | None = None
    shared: bool = False

    @property
    def actions(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    @property
    def off_policy(self) -> bool:
        return not isinstance(self.policy, LoggedPolicy | None)

    @property
    def needs_states(self) -> bool:
        return self.policy is not None and self.policy.needs_states

    @property
    def row_bytes(self) -> int:
        return 64 + 32 * self.actions + (self.policy.row_bytes if self.policy else 0)

    @property
    def horizon(self) -> float:
        decay = self.gamma * self.trace
        return 0 if decay == 0 else math.inf if decay == 1 else 1 + math.log(_NEGLIGIBLE, decay)

    def steps(self, chunk: Chunk) -> Steps:
        """A chunk that stays in memory keeps them, so a policy is evaluated once for all passes."""
        if (last := chunk.last_steps) is None or last[0] is not self:
            last = chunk.last_steps = self, self._steps(chunk)
        return last[1]

    def _steps(self, chunk: Chunk) -> Steps:
        weights = chunk.arrays.get("sample_weights", np.ones(chunk.n))
        going_on = chunk.flags & TERMINATED == 0
        decay = self.gamma * self.trace * (chunk.flags & CONTINUES != 0) if self.horizon else None
        if self.labels is None or self.policy is None:
            there = self.gamma * weights * going_on
            return Steps(weights, np.zeros(chunk.n, np.int64), weights[None], there[None], decay, 0)
        chances = self.policy.next_probabilities(chunk, self.labels)
        dropped = going_on & ~chances.any(axis=0)
        weights = np.where(dropped, 0.0, weights)
        actions = action_codes(chunk.arrays["actions"], self.labels)
        if decay is not None:  # a trace goes on as far as the policy would have acted as logged
            following = action_codes(chunk.following_actions(), self.labels)
            decay *= chances[following, np.arange(chunk.n)]
        here = weights * (actions == np.arange(self.actions)[:, None])
        there = chances * (self.gamma * weights * going_on)
        return Steps(weights, actions, here, there, decay, int(np.count_nonzero(dropped)))

    def fold_of_rows(self, chunk: Chunk) -> np.ndarray:
        return self.folds.of_rows(chunk) if self.folds else np.zeros(chunk.n, np.int64)


class Census(Job):
    """`mass`: the weight of the rows of each fold and action. `dropped`: the rows left out."""

    def __init__(self, td: TD) -> None:
        self.td, self.needs_states, self.row_bytes = td, td.needs_states, td.row_bytes

    def start(self) -> Sums:
        folds = self.td.folds.count if self.td.folds else 1
        return {"mass": np.zeros((folds, self.td.actions)), "dropped": np.zeros(())}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps, mass = self.td.steps(chunk), sums["mass"]
        cells = self.td.fold_of_rows(chunk) * self.td.actions + steps.actions
        mass += np.bincount(cells, steps.weights, mass.size).reshape(mass.shape)
        sums["dropped"] += steps.dropped


def td_errors(values: np.ndarray, rewards: np.ndarray, chunk: Chunk, steps: Steps) -> np.ndarray:
    """The (l, n) weighted TD errors of (l · actions, height) values."""
    errors = np.empty((len(values) // len(steps.here), chunk.n))
    _td_errors(values, steps.weights * rewards, chunk.successors, steps.here, steps.there, errors)
    return errors


@kernel
def _td_errors(
    values: np.ndarray,
    rewards: np.ndarray,
    successors: np.ndarray,
    here: np.ndarray,
    there: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(out)):
        for t in range(len(rewards)):
            out[i, t] = rewards[t]
        for a in range(len(here)):
            q = values[i * len(here) + a]
            for t in range(len(rewards)):
                out[i, t] += there[a, t] * q[successors[t]] - here[a, t] * q[t]


@kernel
def trace_back(errors: np.ndarray, decay: np.ndarray, carry: np.ndarray) -> None:
    """u[t] = δ[t] + decay[t]·u[t + 1] on each row, in place. `carry` is u just past the end.

    Then Σ z[t]·δ[t] = Σ φ[t]·u[t], so no trace vector z is ever formed.
    """
    for first in range(0, len(errors), 8):  # several rows at once hide the recurrence's latency
        for t in range(len(decay) - 1, -1, -1):
            for i in range(first, min(first + 8, len(errors))):
                carry[i] = errors[i, t] + decay[t] * carry[i]
                errors[i, t] = carry[i]

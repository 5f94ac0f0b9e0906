"""The passes behind the estimate of the mean value at the log's start states."""

from dataclasses import replace

import numpy as np

from streamtd.features.base import Dictionary, as_states
from streamtd.linear import LinearValues
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.policies import LoggedPolicy, action_codes
from streamtd.passes.td import TD, Folds, td_errors, trace_back
from streamtd.space import States
from streamtd.store.layout import CONTINUES, STARTS, TERMINATED, Block


class Starts:
    """A chunk's first rows of episodes. `shares` is (actions, n): weight × the policy's chances."""

    def __init__(self, td: TD, chunk: Chunk) -> None:
        self.rows = rows = np.flatnonzero(chunk.flags & STARTS)
        if not len(rows):
            return
        self.states: States = as_states(chunk.states[rows])
        self.weights = chunk.arrays.get("sample_weights", np.ones(chunk.n))[rows]
        self.shares = self.weights * self._chances(td, chunk)

    def __bool__(self) -> bool:
        return bool(len(self.rows))

    def _chances(self, td: TD, chunk: Chunk) -> np.ndarray:
        n = len(self.rows)
        if td.labels is None or td.policy is None:
            return np.ones((1, n))
        if isinstance(td.policy, LoggedPolicy):
            taken = action_codes(chunk.arrays["actions"][self.rows], td.labels)
            return taken == np.arange(td.actions)[:, None]
        # A policy speaks of next states, so it is shown a chain that arrives at each start in turn.
        arrays: Block = {"rewards": np.zeros(n), "flags": np.full(n, CONTINUES, np.uint8)}
        arrivals = Chunk(arrays, as_states(self.states[np.r_[0, :n]]), chunk.row, 0)
        return td.policy.next_probabilities(arrivals, td.labels)


class StartFeatures(Job):
    """Weighted sums over start states: `features`, (actions, columns), and `constants`."""

    def __init__(self, td: TD, dictionary: Dictionary, columns: np.ndarray, dim: int) -> None:
        self.td, self.count = td, len(columns)
        self.selection = dictionary.select(columns) if len(columns) else None
        self.row_bytes = td.row_bytes + 16 * (len(columns) + dim)

    def start(self) -> Sums:
        actions = self.td.actions
        return {"features": np.zeros((actions, self.count)), "constants": np.zeros(actions)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        if not (starts := Starts(self.td, chunk)):
            return
        sums["constants"] += starts.shares.sum(axis=1)
        for positions, matrix in self.selection.panels(starts.states) if self.selection else []:
            rows = matrix.T if isinstance(matrix, np.ndarray) else matrix
            sums["features"][:, positions] += starts.shares @ rows


class Influence(Job):
    """Each group's pull on the estimate, for two functions: a value and a sensitivity ω.

    `errors` is Σω·δ over the rows of each group, with the value's traced TD errors δ. `values` and
    `starts` are the sums of its start values and of their weights, for groups of episodes.
    """

    def __init__(self, td: TD, functions: LinearValues, groups: Folds, dim: int) -> None:
        self.td, self.functions, self.groups = td, functions, groups
        self.horizon = td.horizon
        self.row_bytes = td.row_bytes + functions.row_bytes + 16 * dim

    def start(self) -> Sums:
        sums = {name: np.zeros(self.groups.count) for name in ("errors", "values", "starts")}
        return sums | {"carry": np.zeros(1)}

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        self._pulls(chunk, sums["carry"])

    def add(self, chunk: Chunk, sums: Sums) -> None:
        values, pulls = self._pulls(chunk, sums["carry"])
        count = self.groups.count
        sums["errors"] += np.bincount(self.groups.of_rows(chunk), pulls, count)
        if starts := Starts(self.td, chunk):
            group = chunk.episodes[starts.rows] % count
            at_starts = (starts.shares * values[:, starts.rows]).sum(axis=0)
            sums["values"] += np.bincount(group, at_starts, count)
            sums["starts"] += np.bincount(group, starts.weights, count)

    def _pulls(self, chunk: Chunk, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = self.td.steps(chunk)
        values, sensitivity = np.split(self.functions(chunk.states), 2)
        errors = td_errors(values, chunk.rewards, chunk, steps)
        if steps.decay is not None:
            trace_back(errors, steps.decay, carry)
        return values, errors[0] * sensitivity[steps.actions, np.arange(chunk.n)]


class Returns(Job):
    """Sums over all episodes of 1, of their discounted `returns`, and of the `squares` of those.

    `unseen` sums γ^T over the episodes that are cut short after T steps. Returns are counted from
    `origin`, so that their squares keep digits.
    """

    needs_states = False

    def __init__(self, td: TD, origin: float) -> None:
        self.gamma, self.origin = td.gamma, origin
        self.horizon = replace(td, trace=1.0).horizon

    def start(self) -> Sums:
        sums = {name: np.zeros(()) for name in ("episodes", "returns", "squares", "unseen")}
        return sums | {"carry": np.zeros(2)}

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        self._to_go(chunk, sums["carry"])

    def add(self, chunk: Chunk, sums: Sums) -> None:
        returns, unseen = self._to_go(chunk, sums["carry"])[:, chunk.flags & STARTS != 0]
        returns -= self.origin
        sums["episodes"] += len(returns)
        sums["returns"] += returns.sum()
        sums["squares"] += returns @ returns
        sums["unseen"] += unseen.sum()

    def _to_go(self, chunk: Chunk, carry: np.ndarray) -> np.ndarray:
        cut_short = chunk.flags & (CONTINUES | TERMINATED) == 0
        to_go = np.array([chunk.rewards, self.gamma * cut_short], float)
        trace_back(to_go, self.gamma * (chunk.flags & CONTINUES != 0), carry)
        return to_go

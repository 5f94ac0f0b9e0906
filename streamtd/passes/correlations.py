"""Passes over all k features: their correlations with TD errors, and their moments."""

import numpy as np

from streamtd.features.base import Dictionary
from streamtd.features.identity import Identity
from streamtd.linear import LinearValues
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.td import ALL_ROWS, TD, Steps, td_errors, trace_back
from streamtd.store.layout import pages_of


class Correlations(Job):
    """`c`: Φᵀδ, as (l · actions, k), for l weight vectors. `constant`: the same for the intercepts.

    Vector i leaves out the fold `held_out[i]`. With `moments`, `c` has one more row, Σφ, and
    `squares` is Σφ². All are sums over weighted rows, not means.
    """

    def __init__(
        self,
        td: TD,
        dictionary: Dictionary,
        values: LinearValues,
        held_out: np.ndarray,
        moments: bool = False,
    ) -> None:
        self.td, self.dictionary, self.values = td, dictionary, values
        self.held_out, self.moments = held_out, moments
        self.vectors = len(held_out) * td.actions
        self.horizon = td.horizon
        self.sums_pages = isinstance(dictionary, Identity) and not td.horizon
        self.row_bytes = td.row_bytes + values.row_bytes + 16 * self.vectors
        self.sum_bytes = 8 * dictionary.size * (self.vectors + 2 * moments)

    def start(self) -> Sums:
        return {
            "c": np.zeros((self.vectors + self.moments, self.dictionary.size)),
            "squares": np.zeros(self.dictionary.size * self.moments),
            "constant": np.zeros(self.vectors),
            "carry": np.zeros(len(self.held_out)),
        }

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        self._errors(chunk, self.td.steps(chunk), sums)

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps, n, actions = self.td.steps(chunk), chunk.n, self.td.actions
        errors = self._errors(chunk, steps, sums)
        if (self.held_out != ALL_ROWS).any():
            errors *= self.td.fold_of_rows(chunk) != self.held_out[:, None]
        vectors = np.zeros((len(sums["c"]), chunk.height))
        for action in range(actions):
            taken = True if actions == 1 else steps.actions == action
            np.multiply(errors, taken, out=vectors[action : self.vectors : actions, :n])
        if self.moments:
            vectors[-1, :n] = steps.weights
            self.dictionary.add_squares(chunk.states, vectors[-1], sums["squares"])
        if chunk.page_sums is not None and isinstance(self.dictionary, Identity):
            pages = pages_of(chunk.arrays["states"]), chunk.page_sums
            self.dictionary.add_adjoint(chunk.states, vectors, sums["c"], pages)
        else:
            self.dictionary.add_adjoint(chunk.states, vectors, sums["c"])
        sums["constant"] += vectors[: self.vectors].sum(axis=1)

    def _errors(self, chunk: Chunk, steps: Steps, sums: Sums) -> np.ndarray:
        errors = td_errors(self.values(chunk.states), chunk.rewards, chunk, steps)
        if steps.decay is not None:
            trace_back(errors, steps.decay, sums["carry"])
        return errors


class Squares(Job):
    """`squares`: the diagonal of ΦᵀΦ, as (actions, k)."""

    def __init__(self, td: TD, dictionary: Dictionary) -> None:
        self.td, self.dictionary = td, dictionary
        self.row_bytes, self.sum_bytes = td.row_bytes, 8 * td.actions * dictionary.size

    def start(self) -> Sums:
        return {"squares": np.zeros((self.td.actions, self.dictionary.size))}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        weights = np.zeros(chunk.height)
        for here, out in zip(self.td.steps(chunk).here, sums["squares"]):
            weights[: chunk.n] = here
            self.dictionary.add_squares(chunk.states, weights, out)


class Drift(Job):
    """`squares`: the weighted sum of squared TD errors of l weight vectors, rewards aside."""

    def __init__(self, td: TD, values: LinearValues) -> None:
        self.td, self.values = td, values
        self.row_bytes = td.row_bytes + 2 * values.row_bytes

    def start(self) -> Sums:
        return {"squares": np.zeros(len(self.values.weights) // self.td.actions)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        steps = self.td.steps(chunk)
        errors = td_errors(self.values(chunk.states), np.zeros(chunk.n), chunk, steps)
        sums["squares"] += np.square(errors, out=errors) @ (
            1 / np.where(steps.weights, steps.weights, 1)
        )

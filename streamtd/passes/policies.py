"""The policies that a Q-function can be evaluated for. None keeps anything per sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtd.errors import DataError
from streamtd.linear import LinearValues, greedy
from streamtd.passes.chunk import Chunk
from streamtd.store.layout import CONTINUES, TERMINATED, TRUNCATED


class Policy(ABC):
    """Says which action follows each transition."""

    needs_states = True
    row_bytes = 0

    @abstractmethod
    def next_probabilities(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        """(actions, n) probabilities at the next states; all zero where the action is unknown."""


class LoggedPolicy(Policy):
    """The log's own next actions: those given, or else the action of the episode's next row."""

    needs_states = False

    def next_probabilities(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        given = chunk.arrays.get("next_actions")
        if given is None:
            following = action_codes(chunk.following_actions(), labels)
            return _one_hot(np.where(chunk.flags & CONTINUES, following, -1), len(labels))
        codes = action_codes(given, labels)
        blank = given == b"" if given.dtype.kind == "S" else np.isnan(given)
        # After an episode's last step, logs hold any placeholder.
        last = (chunk.flags & (TERMINATED | TRUNCATED) != 0) | (
            (given == -1) & (chunk.flags & CONTINUES == 0) if given.dtype.kind != "S" else False
        )
        _require_logged(given, (codes < 0) & ~blank & ~last, chunk, labels, "next_actions holds")
        return _one_hot(codes, len(labels))


class FirstAction(Policy):
    """The lowest action everywhere: the greedy policy of a Q-function that is zero."""

    needs_states = False

    def next_probabilities(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        return _one_hot(np.zeros(chunk.n, np.int64), len(labels))


@dataclass(frozen=True)
class GreedyPolicy(Policy):
    """The best action by a linear Q-function, whose row i is the log's action `codes[i]`."""

    q: LinearValues
    codes: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "needs_states", bool(self.q.weights.size))
        object.__setattr__(self, "row_bytes", self.q.row_bytes)

    def next_probabilities(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        values = self.q(chunk.states) if self.needs_states else self.q.constant(chunk.height)
        return _one_hot(self.codes[greedy(values)[chunk.successors]], len(labels))


@dataclass(frozen=True)
class FunctionPolicy(Policy):
    """A user's function from (n, d) states to n action labels or (n, actions) probabilities."""

    function: Callable[[Any], Any]

    def next_probabilities(self, chunk: Chunk, labels: np.ndarray) -> np.ndarray:
        answer = np.asarray(self.function(chunk.states[chunk.successors]))
        going_on = chunk.flags & TERMINATED == 0
        if answer.shape == (chunk.n, len(labels)) and len(labels) > 1:
            chances = np.where(going_on, answer.T, 1 / len(labels)).astype(float, order="C")
            totals = chances.sum(axis=0)
            if (bad := ~((np.abs(totals - 1) < 1e-5) & (chances >= 0).all(axis=0))).any():
                raise DataError(
                    f"the policy returned {answer[bad][0]} for the next state of row "
                    f"{chunk.row + bad.argmax()}; return probabilities that sum to 1"
                )
            return chances / totals
        if answer.shape not in ((chunk.n,), (chunk.n, 1)):
            raise DataError(
                f"the policy returned the shape {answer.shape} for {chunk.n} states; return one "
                f"action a state, or a row of probabilities for the log's actions {labels.tolist()}"
            )
        answer = answer.ravel() if answer.dtype != object else np.array(answer.ravel().tolist())
        codes = action_codes(answer, labels)
        _require_logged(answer, (codes < 0) & going_on, chunk, labels, "the policy chose")
        return _one_hot(codes, len(labels))


def action_codes(actions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each action's position among the sorted labels, or -1."""
    if (actions.dtype.kind in "SU") != (labels.dtype.kind == "U"):
        return np.full(len(actions), -1)
    if actions.dtype.kind == "S":  # UTF-8 sorts as its text does
        labels = np.strings.encode(labels, "utf-8")
    codes = np.minimum(np.searchsorted(labels, actions), len(labels) - 1)
    return np.where(labels[codes] == actions, codes, -1)


def _one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    return (codes == np.arange(count)[:, None]).astype(float)


def _require_logged(
    actions: np.ndarray, bad: np.ndarray, chunk: Chunk, labels: np.ndarray, who: str
) -> None:
    if bad.any():
        raise DataError(
            f"{who} {actions[bad][0].item()!r} after row {chunk.row + bad.argmax()}, an action "
            f"that the log never takes, so its value is unknown; keep to {labels.tolist()}"
        )

"""A run of consecutive transitions, as a pass sees it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamtd.space import States
from streamtd.store.catalog import Catalog
from streamtd.store.layout import CONTINUES, STARTS, Block, states_of, successors
from streamtd.system.parallel import lazy


class Span(NamedTuple):
    """Rows `start` to `stop` of a shard, before which the log has so many rows and episodes."""

    shard: Catalog
    start: int
    stop: int
    rows_before: int
    episodes_before: int

    def blocks(self) -> Iterator[tuple[int, int, int]]:
        """Each block that the span touches, and the rows of it that it covers."""
        edges = self.shard.block_starts
        first, last = np.searchsorted(edges, [self.start, self.stop - 1], side="right") - 1
        for block in range(first, last + 1):
            low, high = int(edges[block]), int(edges[block + 1])
            yield block, max(self.start, low) - low, min(self.stop, high) - low

    def chunk(self, block: int, arrays: Block) -> "Chunk":
        """The chunk of a whole block's arrays."""
        shard = self.shard
        row = self.rows_before + int(shard.block_starts[block])
        episodes = self.episodes_before + int(shard.block_first_episodes[block])
        has_states = "states" in arrays or "indptr" in arrays
        return Chunk(arrays, states_of(arrays, shard.dim) if has_states else None, row, episodes)

    def sequel(self, most: float) -> "Span":
        """The rows after the span, up to the next break in the chain and at most `most` of them."""
        stop = int(min(self.stop + most, len(self.shard)))
        for block, low, high in self._replace(start=self.stop - 1, stop=stop).blocks():
            flags = self.shard.read(block, ["flags"])["flags"][low:high]
            if len(breaks := np.flatnonzero(flags & CONTINUES == 0)):
                stop = int(self.shard.block_starts[block] + low + breaks[0] + 1)
                break
        return self._replace(start=self.stop, stop=stop)


class Chunk:
    """n transitions. `states` holds their n states and then the tails, as a block does."""

    def __init__(
        self, arrays: Block, states: States | None, row: int, episodes_before: int
    ) -> None:
        self.arrays, self._states = arrays, states
        self.rewards, self.flags = arrays["rewards"], arrays["flags"]
        self.n = len(self.flags)
        self.row = row  # of the first transition, in the whole log
        self._episodes_before = episodes_before
        self.last_steps: tuple[Any, Any] | None = None  # for `TD.steps`
        self.page_sums: np.ndarray | None = None  # for a job that `sums_pages` to fill in

    @property
    def states(self) -> States:
        assert self._states is not None, "this pass did not ask for the states"
        return self._states

    @lazy
    def successors(self) -> np.ndarray:
        """For each transition, the row of `states` that holds its next state."""
        return successors(self.flags)

    @lazy
    def height(self) -> int:
        """The number of states and tails."""
        return int(self.successors[-1]) + 1

    @lazy
    def episodes(self) -> np.ndarray:
        """Each transition's episode, counted from 0 over the whole log."""
        return self._episodes_before - 1 + np.cumsum(self.flags & STARTS != 0)

    def following_actions(self) -> np.ndarray:
        """The action of the row after each row."""
        return np.concatenate([self.arrays["actions"][1:], self.arrays["following_action"]])

    def piece(self, start: int, stop: int) -> "Chunk":
        if stop - start == self.n:
            return self
        per_row = ("rewards", "flags", "actions", "next_actions", "sample_weights")
        arrays = {name: self.arrays[name][start:stop] for name in per_row if name in self.arrays}
        if "actions" in arrays:
            after = self.arrays["actions"][stop : stop + 1]
            arrays["following_action"] = after if len(after) else self.arrays["following_action"]
        states = None
        if self._states is not None:
            ahead = self.successors[start:stop]
            rows = np.concatenate(
                [np.arange(start, stop), ahead[:-1][ahead[:-1] >= self.n], ahead[-1:]]
            )
            states = self._states_at(rows)
        before = int(np.count_nonzero(self.flags[:start] & STARTS))
        return Chunk(arrays, states, self.row + start, self._episodes_before + before)

    def scattered(self, rows: np.ndarray) -> "Chunk":
        """The rewards and states of some rows, unchained and with no place in the log."""
        arrays = {"rewards": self.rewards[rows], "flags": np.zeros(len(rows), self.flags.dtype)}
        return Chunk(arrays, self._states_at(np.concatenate([rows, self.successors[rows]])), 0, 0)

    def _states_at(self, rows: np.ndarray) -> States:
        states = self.states
        return states.T.take(rows, axis=1).T if isinstance(states, np.ndarray) else states[rows]

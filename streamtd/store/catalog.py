"""What is known of a log without reading its samples, tallied as its blocks are written."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamtd.errors import DataError
from streamtd.space import MOST_ACTIONS, StateSpace
from streamtd.store.layout import OPTIONAL_ARRAYS, STARTS, TERMINATED, TRUNCATED, Block


class Catalog(ABC):
    """The counts, state space and action labels of a log, and the sizes of its blocks."""

    def __init__(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.facts = facts
        self.summary: dict[str, Any] = facts["summary"]
        self.keys: list[str] = facts["keys"]
        self.provenance: list[dict[str, Any]] = facts["provenance"]
        self.actions = None if facts["actions"] is None else np.array(facts["actions"])
        self.block_count = len(arrays["block_sizes"])
        running = np.cumsum(np.r_[[[0, 0]], arrays["block_sizes"]], axis=0)
        self.block_starts, self.block_first_episodes = running.T.copy()
        self.dim: int = self.summary["state_dim"]
        self.space = StateSpace(
            low=arrays["low"],
            high=arrays["high"],
            integer=arrays["integer"] != 0,
            density=arrays["non_zero"] / len(self),
            transitions=len(self),
            sparse=facts["sparse"],
            names=facts["columns"],
        )

    def __len__(self) -> int:
        return self.summary["transitions"]

    def slim(self) -> Self:
        """A copy without `space`, whose size grows with the columns, for holding many shards."""
        slim = copy.copy(self)
        del slim.space
        slim.facts = self.facts | {"columns": None}
        return slim

    @abstractmethod
    def read(self, block: int, names: Sequence[str]) -> Block:
        """Those of the named arrays that a block has, not yet verified."""

    @abstractmethod
    def verify(self, block: int, arrays: Block, page_sums: np.ndarray | None = None) -> Block:
        """The arrays, if their checksums match. `page_sums` are those of the dense states."""

    @abstractmethod
    def fingerprint(self) -> list[Any]:
        """The checksums of all blocks."""


class Tally:
    """Builds a catalog's facts and arrays from the blocks."""

    def __init__(self, dim: int) -> None:
        self.low, self.high = np.full(dim, np.inf), np.full(dim, -np.inf)
        self.integer, self.non_zero = np.ones(dim, bool), np.zeros(dim, np.int64)
        self.sizes: list[tuple[int, int]] = []
        self.terminated = self.truncated = 0
        self.reward_sum = self.reward_squares = self.weight_sum = 0.0
        self.labels: set[int | str] | None = set()
        self.keys: list[str] = []
        self.sparse = False

    def add(self, block: Block) -> None:
        flags, rewards = block["flags"], block["rewards"]
        self.sizes.append((len(flags), int(np.count_nonzero(flags & STARTS))))
        ends = flags & (TERMINATED | TRUNCATED)
        self.terminated += int(np.count_nonzero(ends & TERMINATED))
        self.truncated += int(np.count_nonzero(ends == TRUNCATED))
        self.reward_sum += float(rewards.sum())
        self.reward_squares += float(np.square(rewards).sum())
        weights = block.get("sample_weights")
        self.weight_sum += len(flags) if weights is None else float(weights.sum())
        self.keys = [key for key in OPTIONAL_ARRAYS if key in block]
        self.sparse = "states" not in block
        (self._add_sparse if self.sparse else self._add_dense)(block, len(flags))
        self._add_actions(block.get("actions"))

    def _add_dense(self, block: Block, n: int) -> None:
        columns = block["states"]
        np.minimum(self.low, columns.min(axis=1), out=self.low)
        np.maximum(self.high, columns.max(axis=1), out=self.high)
        self.non_zero += (columns[:, :n] != 0).view(np.uint8).sum(axis=1, dtype=np.uint32)
        whole = np.flatnonzero(self.integer & (columns[:, 0] % 1 == 0))
        self.integer[:] = False
        self.integer[whole] = (np.rint(columns[whole]) == columns[whole]).all(axis=1)

    def _add_sparse(self, block: Block, n: int) -> None:
        data, indices, indptr = block["data"].astype(np.float64), block["indices"], block["indptr"]
        dim, own = len(self.low), slice(indptr[n])
        np.minimum.at(self.low, indices, data)
        np.maximum.at(self.high, indices, data)
        has_zero = np.bincount(indices, minlength=dim) < len(indptr) - 1
        np.minimum(self.low, 0, out=self.low, where=has_zero)
        np.maximum(self.high, 0, out=self.high, where=has_zero)
        self.non_zero += np.bincount(indices[own][data[own] != 0], minlength=dim)
        self.integer[indices[np.rint(data) != data]] = False

    def _add_actions(self, actions: np.ndarray | None) -> None:
        if self.labels is None or actions is None or actions.ndim > 1:
            self.labels = None
            return
        ordered = np.sort(actions)  # several times quicker than np.unique
        distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
        if len(distinct) > MOST_ACTIONS or (distinct.dtype.kind == "f" and (distinct % 1).any()):
            self.labels = None
            return
        self.labels |= {a.decode() if isinstance(a, bytes) else int(a) for a in distinct.tolist()}
        if len(self.labels) > MOST_ACTIONS:
            self.labels = None

    def result(
        self, columns: Sequence[str] | None, provenance: list[dict[str, Any]]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if not self.weight_sum:
            raise DataError("every sample weight is zero; give some transitions a positive weight")
        sizes = np.array(self.sizes, np.int64)
        summary = {
            "transitions": int(sizes[:, 0].sum()),
            "episodes": int(sizes[:, 1].sum()),
            "terminated": self.terminated,
            "truncated": self.truncated,
            "reward_sum": self.reward_sum,
            "state_dim": len(self.low),
        }
        facts = {
            "summary": summary,
            "keys": self.keys,
            "sparse": self.sparse,
            "columns": None if columns is None else [str(name) for name in columns],
            "actions": None if self.labels is None else sorted(self.labels),
            "reward_squares": self.reward_squares,
            "provenance": provenance,
        }
        arrays = {
            "block_sizes": sizes,
            "low": self.low,
            "high": self.high,
            "integer": self.integer.astype(np.uint8),
            "non_zero": self.non_zero,
        }
        return facts, arrays

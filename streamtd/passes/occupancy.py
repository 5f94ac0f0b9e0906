"""Passes that ask where a log's states lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtd.features.frame import Frame
from streamtd.linear import LinearValues, greedy
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.policies import action_codes


class Cells(NamedTuple):
    """Equal bins over the ranges of up to two state columns."""

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bins: np.ndarray

    @property
    def size(self) -> int:
        return int(self.bins.prod())

    def of_rows(self, chunk: Chunk) -> np.ndarray:
        cells = np.zeros(chunk.n, np.int64)
        for column, low, high, bins in zip(*self):
            shares = (chunk.states[: chunk.n, column].astype(float) - low) / (high - low or 1)
            cells = cells * bins + np.minimum((shares * bins).astype(np.int64), bins - 1)
        return cells


class Sample(Job):
    """`states`: the dense states of the given rows, which are in order."""

    def __init__(self, rows: np.ndarray, dim: int) -> None:
        self.rows, self.dim = rows, dim

    def start(self) -> Sums:
        return {"states": np.zeros((len(self.rows), self.dim))}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        mine = slice(*np.searchsorted(self.rows, [chunk.row, chunk.row + chunk.n]))
        sums["states"][mine] = chunk.states[self.rows[mine] - chunk.row]


class Visits(Job):
    """`counts`: the rows of each logged action (or of all together) in each cell."""

    def __init__(self, cells: Cells, labels: np.ndarray | None) -> None:
        self.cells, self.labels = cells, labels

    def start(self) -> Sums:
        actions = 1 if self.labels is None else len(self.labels)
        return {"counts": np.zeros((actions, self.cells.size), np.int64)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        taken = 0 if self.labels is None else action_codes(chunk.arrays["actions"], self.labels)
        _count(sums["counts"], taken, self.cells.of_rows(chunk))


class Agreement(Job):
    """For each action and cell: the rows where Q has `chosen` it, and the log `agreed`."""

    def __init__(self, cells: Cells, labels: np.ndarray, q: LinearValues) -> None:
        self.cells, self.labels, self.q = cells, labels, q
        self.row_bytes = Job.row_bytes + q.row_bytes

    def start(self) -> Sums:
        shape = len(self.labels), self.cells.size
        return {name: np.zeros(shape, np.int64) for name in ("chosen", "agreed")}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        chosen = greedy(self.q(chunk.states)[:, : chunk.n])
        agreed = chosen == action_codes(chunk.arrays["actions"], self.labels)
        cells = self.cells.of_rows(chunk)
        _count(sums["chosen"], chosen, cells)
        _count(sums["agreed"], chosen[agreed], cells[agreed])


class Outside(Job):
    """`rows`: those whose state lies outside the box of any of the frames."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.row_bytes = Job.row_bytes + 16 * max(map(len, frames))

    def start(self) -> Sums:
        return {"rows": np.zeros(())}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        outside = np.zeros(chunk.n, bool)
        for frame in self.frames:
            states = frame.raw(chunk.states)[:, : chunk.n].T
            outside |= ((states < frame.low) | (states > frame.high)).any(axis=1)
        sums["rows"] += np.count_nonzero(outside)


def _count(table: np.ndarray, actions: np.ndarray | int, cells: np.ndarray) -> None:
    places = actions * table.shape[1] + cells
    table += np.bincount(places, minlength=table.size).reshape(table.shape)

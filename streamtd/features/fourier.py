"""Cosines: the Fourier basis on a grid of frequencies, and random Fourier features."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from streamtd.features.builtin import BuiltIn, Grid, digits, positive, whole
from streamtd.features.dense import add_by_blocks, weighted_products
from streamtd.features.frame import TILE_VALUES, Bound, Columns, Frame, row_tiles, spans
from streamtd.features.hashing import hash_columns, normals
from streamtd.features.selections import DenseSelection
from streamtd.features.vector_math import cos_turns
from streamtd.space import States
from streamtd.system.jit import kernel


class Fourier(Grid):
    """cos(π c·u) for every c in {0, …, order}^d, in C order; u is the state in the unit box."""

    kind = "fourier"

    def __init__(
        self,
        order: int,
        low: Bound = None,
        high: Bound = None,
        *,
        over: str = "all",
        columns: Columns = None,
    ) -> None:
        super().__init__(over, columns, low, high)
        self.order = whole("the order", order)

    @cached_property
    def size(self) -> int:
        return self.group_count * (self.order + 1) ** self.axes

    def name(self, index: int) -> str:
        terms = [
            name if count == 1 else f"{count:.0f}*{name}"
            for count, name in zip(2 * self._frequencies(np.array([index]))[0], self.frame.names)
            if count
        ]
        return f"cos({' + '.join(terms) or 0})"

    def select(self, index: np.ndarray) -> "Waves":
        return Waves(
            self.frame, self._frequencies(np.asarray(index, np.intp)), np.zeros(len(index))
        )

    def _frequencies(self, index: np.ndarray) -> np.ndarray:
        """(p, d) turns across the box."""
        group, within = np.divmod(index, self.size // self.group_count)
        turns = np.zeros((len(index), len(self.frame)))
        halves = digits(within, self.order + 1, self.axes)
        np.put_along_axis(turns, self.groups[group], halves / 2, axis=1)
        return turns

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        """cos(a + b) = cos a·cos b − sin a·sin b: a product of leading and trailing axes."""
        if squared:  # cos²a = ½ + ½·cos 2a
            vectors = vectors / 2
            out[:, start : start + self.size] += vectors.sum()
        trailing = (self.order + 1) ** (self.axes - self.axes // 2)
        width = 6 * trailing * (1 if self.over == "all" else len(self.frame))
        for rows, tile in row_tiles(states, width + 2 * len(vectors)):
            weights, at = np.tile(vectors[:, rows], 2), start
            live = np.flatnonzero(weights.any(axis=1))
            for left, right in self._halves(self.frame.unit(tile) * (1.0 if squared else 0.5)):
                stop = at + len(left) * len(right)
                for v in live:
                    grids = weighted_products(left, weights[v], right)
                    out[v, at:stop] += grids.reshape(len(left), -1, trailing).swapaxes(0, 1).ravel()
                at = stop

    def _halves(self, turns: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In feature order: leading halves, and the trailing halves of the grids they lead."""
        base, half = self.order + 1, self.axes // 2

        def over_grid(axes: np.ndarray) -> np.ndarray:
            return digits(np.arange(base ** len(axes)), base, len(axes)) @ axes

        if self.over == "all":
            trailing = over_grid(turns[half:])
        else:
            trailing = (turns[:, None] * np.arange(base)[:, None]).reshape(len(turns) * base, -1)
        right = _cos_and_sin(trailing, -1.0)
        if self.over != "pairs":
            left = _cos_and_sin(over_grid(turns[:half]), 1.0)
            for block in spans(len(left), max(1, TILE_VALUES // len(right))):
                yield left[block], right
            return
        left = _cos_and_sin(trailing, 1.0)
        for stop in range(base, len(left), base):
            yield left[stop - base : stop], right[stop:]


class RandomFourier(BuiltIn):
    """cos(ω·u + b) with ω ~ N(0, I/scale²) and b uniform, where u is the state in the unit box.

    Together they approximate a Gaussian kernel whose σ is `scale` × the range of each column.
    The default scale is 0.2·√d, which grows as distances between states do.
    """

    kind = "rff"

    def __init__(
        self,
        count: int,
        low: Bound = None,
        high: Bound = None,
        scale: float | None = None,
        seed: int = 0,
        *,
        columns: Columns = None,
    ) -> None:
        super().__init__(columns, low, high)
        self.count, self.seed = whole("the count", count), whole("the seed", seed, 0)
        self.scale = None if scale is None else positive("scale", scale)

    @property
    def size(self) -> int:
        return self.count

    def name(self, index: int) -> str:
        return f"rff{index}"

    def select(self, index: np.ndarray) -> "Waves":
        keys = hash_columns(self.seed, np.array([index], np.uint64))
        scale = self.scale or 0.2 * math.sqrt(len(self.frame))
        turns = normals(keys, np.arange(len(self.frame))).T / (math.tau * scale)
        return Waves(self.frame, turns, keys * 2.0**-64)

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        add_by_blocks(self.select, states, vectors, out[:, start : start + self.size], squared)


class Waves(DenseSelection):
    """cos 2π(frequencies @ u + phases), for (p, d) frequencies."""

    def __init__(self, frame: Frame, frequencies: np.ndarray, phases: np.ndarray) -> None:
        super().__init__(len(phases), len(frame))
        self._frame, self._phases = frame, phases
        self._frequencies = np.asfortranarray(frequencies)

    def matrix(self, states: States) -> np.ndarray:
        turns = np.dot(self._frequencies, self._frame.unit(states))
        _cos_in_place(turns, self._phases)
        return turns


@kernel
def _cos_in_place(turns: np.ndarray, phases: np.ndarray) -> None:
    if turns.shape[1] == 1:  # vectorise along the features instead
        line = turns.reshape(-1)
        for j in range(len(line)):
            line[j] = cos_turns(line[j] + phases[j])
        return
    for j in range(len(turns)):
        phase = phases[j]
        for t in range(turns.shape[1]):
            turns[j, t] = cos_turns(turns[j, t] + phase)


@kernel
def _cos_and_sin(turns: np.ndarray, sign: float) -> np.ndarray:
    """[cos, sign × sin], side by side."""
    rows, count = turns.shape
    out = np.empty((rows, 2, count))
    for j in range(rows):
        for part in range(2):
            for t in range(count):
                out[j, part, t] = cos_turns(turns[j, t] - 0.25 * sign * part)
    return out.reshape(rows, 2 * count)

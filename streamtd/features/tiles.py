"""Tile coding: overlapping, offset partitions of the box."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamtd.features.builtin import digits, level_list, whole
from streamtd.features.frame import Bound, Columns
from streamtd.features.hashing import mix
from streamtd.features.indicators import Indicators
from streamtd.features.vector_math import clamp
from streamtd.space import States, StateSpace
from streamtd.system.jit import kernel


class Tiles(Indicators):
    """At level n, `tilings` partitions into tiles that are 1/n of the box wide.

    Tiling t is shifted down axis a by ((2a + 1)·t mod tilings)/tilings of a tile, so it has n + 1
    tiles an axis. A state outside the box counts as the nearest one inside. Features are numbered
    by grid, level and tiling, then in C order. With `hash`, there are that many features in all:
    each tiling hashes its tiles into an equal share of them.
    """

    kind = "tiles"

    def __init__(
        self,
        levels: Sequence[int] | int,
        low: Bound = None,
        high: Bound = None,
        tilings: int = 8,
        hash: int | None = None,
        *,
        over: str = "all",
        columns: Columns = None,
    ) -> None:
        super().__init__(over, columns, low, high)
        self.levels, self.tilings = level_list(levels), whole("tilings", tilings)
        self.hash = None if hash is None else whole("hash", hash)

    def _check(self, space: StateSpace) -> None:
        super()._check(space)
        if self.hash is not None and self.hash < self._layer_count:
            raise ValueError(
                f"{self.spec} has {self._layer_count} tilings in all, and each needs features of "
                f"its own; try hash={self._layer_count * 256}"
            )

    @property
    def _layer_count(self) -> int:
        return self.group_count * len(self.levels) * self.tilings

    @cached_property
    def size(self) -> int:
        tiles = sum((level + 1) ** self.axes for level in self.levels)
        return self.hash or self.group_count * self.tilings * tiles

    @cached_property
    def layer_starts(self) -> np.ndarray:
        if self.hash is not None:
            return np.arange(self._layer_count + 1) * self.hash // self._layer_count
        sizes = np.repeat([(level + 1) ** self.axes for level in self.levels], self.tilings)
        return np.append(0, np.tile(sizes, self.group_count).cumsum())

    @cached_property
    def _layers(self) -> np.ndarray:
        """Each layer's (grid, level, tiling)."""
        shape = (self.group_count, len(self.levels), self.tilings)
        group, level, tiling = np.unravel_index(np.arange(self._layer_count), shape)
        return np.column_stack([group, np.array(self.levels)[level], tiling])

    @cached_property
    def _shifts(self) -> np.ndarray:
        """(tilings, axes), in tiles."""
        steps = np.outer(np.arange(self.tilings), 2 * np.arange(self.axes) + 1)
        return steps % self.tilings / self.tilings

    def name(self, index: int) -> str:
        layer = self.layer_of(index)
        (group, level, tiling), within = self._layers[layer], index - self.layer_starts[layer]
        frame, axes = self.frame, self.groups[group]
        if self.hash is not None:
            over = "" if self.over == "all" else "".join(f"{frame.names[a]}, " for a in axes)
            return f"tile{level}.{tiling}({over}bucket {within})"
        edges = digits(np.array([within]), level + 1, self.axes)[0] - self._shifts[tiling]
        ranges = (
            f"{frame.names[axis]}={frame.position(axis, edge / level)}"
            f"..{frame.position(axis, (edge + 1) / level)}"
            for axis, edge in zip(axes, edges)
        )
        return f"tile{level}.{tiling}({', '.join(ranges)})"

    def active(self, states: States, layers: np.ndarray) -> np.ndarray:
        layout = self._layers, self.layer_starts, self.groups, self._shifts
        return _active_tiles(self.frame.unit(states), layers, *layout, self.hash is not None)


@kernel
def _active_tiles(
    unit: np.ndarray,
    wanted: np.ndarray,
    layers: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    shifts: np.ndarray,
    hashed: bool,
) -> np.ndarray:
    count = unit.shape[1]
    active = np.zeros((len(wanted), count), np.intp)
    for row in range(len(wanted)):
        layer = wanted[row]
        group, level, tiling = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        for axis in range(groups.shape[1]):
            column, shift = groups[group, axis], shifts[tiling, axis]
            for t in range(count):
                # Clamping between the product and the sum stops them being fused on some
                # machines only, which would move states that lie on an edge.
                tile = np.intp(clamp(unit[column, t] * level, float(level)) + shift)
                so_far = active[row, t]
                active[row, t] = (
                    np.intp(mix(so_far, tile)) if hashed else so_far * (level + 1) + tile
                )
        start, size = starts[layer], starts[layer + 1] - starts[layer]
        for t in range(count):
            if hashed:
                share = (mix(active[row, t], layer) >> np.uint64(32)) * np.uint64(size)
                active[row, t] = np.intp(share >> np.uint64(32))
            active[row, t] += start
    return active

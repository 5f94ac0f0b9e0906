"""Gaussian bumps on grids of several resolutions."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamtd.features import rbf_adjoint
from streamtd.features.base import Selection
from streamtd.features.builtin import Grid, digits, level_list, positive
from streamtd.features.frame import Bound, Columns, row_tiles
from streamtd.features.lanes import LANES
from streamtd.features.rbf_selection import Bumps, NarrowBumps, WideBumps
from streamtd.features.selections import SPARSE_SHARE, join
from streamtd.space import States

_REACH = 8  # in σ: beyond it a bump is about 1e-14
_WORTH_SORTING = 4096  # samples
_FITS_THE_CACHE = 50_000  # features


class RBF(Grid):
    """exp(−Σ (x − centre)² / 2σ²) for every centre of every level.

    Level n has n evenly spaced centres an axis, ends included, and σ = width × spacing. Level 1
    is the middle of the box, with σ = width × range. Features are numbered grid by grid, then
    level by level, then in C order. The box defaults to the data's.
    """

    kind = "rbf"
    local = True

    def __init__(
        self,
        levels: Sequence[int] | int,
        low: Bound = None,
        high: Bound = None,
        width: float = 1.0,
        *,
        over: str = "all",
        columns: Columns = None,
    ) -> None:
        super().__init__(over, columns, low, high)
        self.levels, self.width = level_list(levels), positive("width", width)

    @cached_property
    def size(self) -> int:
        return self.group_count * sum(level**self.axes for level in self.levels)

    def name(self, index: int) -> str:
        group, level, cell = (part[0] for part in self._locate(np.array([index])))
        count = self.levels[level]
        centre = cell / (count - 1) if count > 1 else cell + 0.5
        places = (
            f"{self.frame.names[axis]}={self.frame.position(axis, unit)}"
            for axis, unit in zip(self.groups[group], centre)
        )
        return f"rbf{count}({', '.join(places)})"

    def select(self, index: np.ndarray) -> Selection:
        group, level, cell = self._locate(np.asarray(index, np.intp))
        frame, columns = self.frame, self.groups[group]
        if self.over != "all":
            frame, columns = frame.narrowed(columns)
        bumps, narrow = Bumps(group, columns, self._counts[level], cell), self._narrow[level]
        if not narrow.any():
            return WideBumps(frame, bumps, self._sharpness)
        parts: list[tuple[np.ndarray, Selection]] = []
        for kind, members in (WideBumps, ~narrow), (NarrowBumps, narrow):
            if members.any():
                chosen = Bumps(*(field[members] for field in bumps))
                parts.append((members.nonzero()[0], kind(frame, chosen, self._sharpness)))
        return join(parts)

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        sharpness = self._sharpness * (2 if squared else 1)
        coarse, fine = (levels + np.array([0, start]) for levels in self._levels_by_method)
        shared = (self.groups, self._starts[-1], sharpness, vectors, out)
        # With many vectors, keeping each one's samples together matters more to the cache.
        in_stripes = self.over == "all" and len(vectors) <= 2 and self.size > _FITS_THE_CACHE
        for rows, tile in row_tiles(states, len(self.frame)):
            unit = self.frame.unit(tile)
            order = rbf_adjoint.by_first_vector(vectors, rows.start, rows.stop)
            if len(coarse):
                rbf_adjoint.add_whole_levels(unit, rows.start, order, coarse, *shared)
            if len(fine):
                if in_stripes and len(order) > _WORTH_SORTING:
                    order = rbf_adjoint.by_stripe(unit[0], order)
                rbf_adjoint.add_windows(unit, rows.start, order, fine, self._window, *shared)

    def _locate(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each feature's grid, level number and (axes,) centre numbers."""
        group, within = np.divmod(index, self._starts[-1])
        level = self._starts.searchsorted(within, "right") - 1
        return group, level, digits(within - self._starts[level], self._counts[level], self.axes)

    @property
    def _sharpness(self) -> float:
        """A bump is 2**(−sharpness × distance²), with distance in grid spacings."""
        return 0.5 / math.log(2) / self.width**2

    @property
    def _window(self) -> int:
        """The centres an axis that a state can reach."""
        return LANES * math.ceil(2 * _REACH * self.width / LANES)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array(self.levels, np.intp)

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each level starts within a grid, and last the size of a grid."""
        return np.cumsum([0] + [level**self.axes for level in self.levels], dtype=np.intp)

    @cached_property
    def _levels_by_method(self) -> tuple[np.ndarray, np.ndarray]:
        """(centres an axis, start) of the levels that a window covers whole, and of the rest."""
        levels = np.column_stack([self._counts, self._starts[:-1]])
        coarse = self._counts <= self._window
        return levels[coarse], levels[~coarse]

    @cached_property
    def _narrow(self) -> np.ndarray:
        """Which levels go in sparse panels."""
        side, half = 2 * _REACH * self.width / self._counts, self.axes / 2
        ball = math.exp(half * math.log(math.pi / 4) - math.lgamma(half + 1))  # of its cube
        share = np.where(side < 1, ball * np.minimum(side, 1) ** self.axes, 1.0)
        return (share < SPARSE_SHARE) & (self._counts > 1)

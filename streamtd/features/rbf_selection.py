"""Chosen RBFs: wide ones as products of shared Gaussians, narrow ones found through cells."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from streamtd.features.base import Panel, Selection
from streamtd.features.frame import Frame, row_tiles
from streamtd.features.selections import ProductSelection
from streamtd.features.vector_math import aligned_empty, clamp, exp2
from streamtd.space import States
from streamtd.system.jit import kernel

_CUT_OFF = -47.0  # a narrow bump is dropped below 2**this, about 7e-15
_MOST_CELLS = 1 << 14
_CELLS_A_BUMP = 32


class Bumps(NamedTuple):
    group: np.ndarray  # (p,) which grid
    columns: np.ndarray  # (p, axes) the frame's columns under that grid
    level: np.ndarray  # (p,) centres an axis at the bump's level
    cell: np.ndarray  # (p, axes) which centre on each axis


class WideBumps(ProductSelection):
    """Each distinct (column, level, centre) Gaussian is evaluated once a state."""

    def __init__(self, frame: Frame, bumps: Bumps, sharpness: float) -> None:
        # n² + centre is unique to a level and a centre.
        keys = ((bumps.level**2)[:, None] + bumps.cell) * len(frame) + bumps.columns
        distinct = np.unique(keys)
        rest, self._columns = np.divmod(distinct, len(frame))
        count = np.floor(np.sqrt(rest))
        self._scales = np.maximum(count - 1, 1)
        self._centres = np.where(count > 1, rest - count**2, 0.5)
        self._frame, self._sharpness = frame, sharpness
        super().__init__(distinct.searchsorted(keys) + 1, len(distinct) + 1 + len(frame))

    def table(self, states: States) -> np.ndarray:
        unit = self._frame.unit(states)
        return _gaussians(unit, self._columns, self._scales, self._centres, self._sharpness)


class NarrowBumps(Selection):
    """Cells over a grid's first and last axis each list the bumps that reach into them."""

    def __init__(self, frame: Frame, bumps: Bumps, sharpness: float) -> None:
        used, example, grid = np.unique(bumps.group, return_index=True, return_inverse=True)
        self._frame, self._positions = frame, np.arange(len(grid))
        flat = bumps.columns.shape[1] == 1
        scales = bumps.level - 1.0
        centres = bumps.cell[:, [0, -1]] / scales[:, None]
        radius = (math.sqrt(-_CUT_OFF / sharpness) / scales)[:, None]
        covered = float((np.minimum(2 * radius, 1) ** (1 if flat else 2)).sum())
        cells = min(_MOST_CELLS / len(used), _CELLS_A_BUMP * len(grid) / max(len(used), covered))
        side = max(1, int(cells if flat else math.sqrt(cells)))
        shape = np.array([1 if flat else side, side])
        lows, highs = (
            np.clip((centres + reach) * shape, 0, shape - 1).astype(np.intp)
            for reach in (-radius, radius)
        )
        starts, members = _fill_cells(grid, lows, highs, shape, len(used))
        self._busiest = int(np.diff(starts).reshape(len(used), -1).max(axis=1).sum())
        geometry = np.column_stack([scales, bumps.cell])
        self._lookup = (bumps.columns[example], shape, starts, members, geometry, sharpness)

    def panels(self, states: States) -> list[Panel]:
        rows = _narrow_rows(self._frame.unit(states), *self._lookup)
        return [Panel(self._positions, csr_array(rows, (states.shape[0], len(self._positions))))]

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        weights = np.ascontiguousarray(weights, float)
        total = np.empty((len(weights), states.shape[0]))
        if states.shape[0] == 1:
            _weigh_rows(*_narrow_rows(self._frame.unit(states), *self._lookup), weights, total, 0)
            return total
        for rows, tile in row_tiles(states, self._busiest + len(self._frame)):
            entries = _narrow_rows(self._frame.unit(tile), *self._lookup)
            _weigh_rows(*entries, weights, total, rows.start)
        return total


@kernel
def _gaussians(
    unit: np.ndarray, columns: np.ndarray, scales: np.ndarray, centres: np.ndarray, sharpness: float
) -> np.ndarray:
    count = unit.shape[1]
    table = aligned_empty(len(columns) + 1, count)
    for t in range(count):
        table[0, t] = 1.0
    for f in range(len(columns)):
        column, scale, centre = columns[f], scales[f], centres[f]
        for t in range(count):
            distance = unit[column, t] * scale - centre
            table[f + 1, t] = exp2(-sharpness * distance * distance)
    return table


@kernel
def _fill_cells(
    grid: np.ndarray, lows: np.ndarray, highs: np.ndarray, shape: np.ndarray, grids: int
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: cell c lists members[starts[c]:starts[c + 1]]."""
    starts = np.zeros(grids * shape[0] * shape[1] + 2, np.uint32)
    members = np.empty(0, np.uint32)
    for sweep in range(2):
        for j in range(len(grid)):
            for row in range(lows[j, 0], highs[j, 0] + 1):
                for column in range(lows[j, 1], highs[j, 1] + 1):
                    cell = (grid[j] * shape[0] + row) * shape[1] + column
                    if sweep:
                        members[starts[cell + 1]] = j
                    starts[cell + 2 - sweep] += 1
        if sweep == 0:
            for cell in range(1, len(starts)):
                starts[cell] += starts[cell - 1]
            members = np.empty(np.intp(starts[-1]), np.uint32)
    return starts[:-1], members


@kernel
def _narrow_rows(
    unit: np.ndarray,
    groups: np.ndarray,
    shape: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    geometry: np.ndarray,
    sharpness: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR (data, indices, indptr). A row of `geometry` is a bump's scale and then its centre."""
    count, axes = unit.shape[1], groups.shape[1]
    room = np.intp(1)
    for t in range(count):
        for g in range(len(groups)):
            cell = _cell(unit[groups[g, 0], t], unit[groups[g, -1], t], g, shape[0], shape[1])
            room += np.intp(starts[cell + 1]) - np.intp(starts[cell])
    data, indices = np.empty(room), np.empty(room, np.int32)
    indptr, used = np.zeros(count + 1, np.int32), np.uint64(0)
    for t in range(count):
        for g in range(len(groups)):
            x, y = unit[groups[g, 0], t], unit[groups[g, -1], t]
            cell = _cell(x, y, g, shape[0], shape[1])
            for entry in range(starts[cell], starts[cell + 1]):
                j = members[entry]
                scale = geometry[j, 0]
                square = (x * scale - geometry[j, 1]) ** 2
                if axes > 1:
                    square += (y * scale - geometry[j, axes]) ** 2
                for axis in range(1, axes - 1):
                    square += (unit[groups[g, axis], t] * scale - geometry[j, axis + 1]) ** 2
                data[used], indices[used] = -sharpness * square, j
                used += np.uint64(-sharpness * square > _CUT_OFF)
        indptr[t + 1] = used
    for entry in range(used):
        data[entry] = exp2(data[entry])
    return data[:used], indices[:used], indptr


@kernel
def _cell(x: float, y: float, grid: int, rows: int, columns: int) -> int:
    row, column = int(clamp(x * rows, rows - 1.0)), int(clamp(y * columns, columns - 1.0))
    return (grid * rows + row) * columns + column


@kernel
def _weigh_rows(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    total: np.ndarray,
    first: int,
) -> None:
    for c in range(len(weights)):
        for t in range(len(indptr) - 1):
            value = 0.0
            for entry in range(np.uint32(indptr[t]), np.uint32(indptr[t + 1])):
                value += weights[c, np.uint32(indices[entry])] * data[entry]
            total[c, first + t] = value

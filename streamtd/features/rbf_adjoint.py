"""Φᵀv for grid RBFs without Φ: a bump is a product of one Gaussian an axis.

The kernels share these arguments. `unit` is (d, n), the states in the unit box, and its column t
goes with column `first + t` of `vectors`. `order` lists the columns t to visit. `levels` holds
(centres an axis, first feature) rows, and the grid of group g starts at feature g × `grid_size`.
"""

import numpy as np

from streamtd.features.lanes import LANES, add_lanes, ramp_lanes
from streamtd.features.vector_math import aligned_empty, clamp, exp2
from streamtd.system.jit import kernel

_SCRATCH = 1 << 17
_WINDOW_TILE = 64
_NEGLIGIBLE = 1e-15
# Rows of a window written together. At a level such as 1024 they all fall in one cache set.
_BAND = 8


@kernel
def by_first_vector(vectors: np.ndarray, first: int, last: int) -> np.ndarray:
    """The samples with any non-zero, grouped so that a run of them needs only a few vectors."""
    order, taken = np.empty(last - first + 1, np.uint32), np.zeros(last - first, np.bool_)
    count = 0
    for v in range(len(vectors)):
        for t in range(last - first):
            new = (vectors[v, first + t] != 0.0) & ~taken[t]
            order[count] = t
            taken[t] |= new
            count += new
    return order[:count]


def by_stripe(coordinates: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The samples in stripes across the box: a stripe of a fine level stays in the cache."""
    stripes = (coordinates.take(order).clip(0, 1) * 127).astype(np.uint8)
    return order.take(stripes.argsort(kind="stable"))


@kernel
def add_whole_levels(
    unit: np.ndarray,
    first: int,
    order: np.ndarray,
    levels: np.ndarray,
    groups: np.ndarray,
    grid_size: int,
    sharpness: float,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Coarse levels, as matrix products: (leading axes × samples) @ (samples × trailing axes)."""
    dim, axes, most = len(unit), groups.shape[1], 1
    half = axes // 2
    for level in range(len(levels)):
        most = max(most, levels[level, 0])
    side = 1
    for _ in range(axes - half):
        side *= most
    # Rows: ones, a Gaussian for each column and centre, the two halves' products, and slack.
    left_at = 1 + dim * most
    height = left_at + 2 * side + 4
    tile = max(32, min(256, _SCRATCH // height // 32 * 32))
    table = aligned_empty(height, tile + 8)
    points, weights = aligned_empty(dim, tile), aligned_empty(len(vectors), tile)
    live = np.empty(len(vectors), np.bool_)
    for row in range(height):
        for t in range(tile):
            table[row, t] = 1.0
    for start in range(0, len(order), tile):
        count = min(tile, len(order) - start)
        for column in range(dim):
            _gather(unit, column, 0, order, start, count, points)
        for v in range(len(vectors)):
            live[v] = _gather(vectors, v, first, order, start, count, weights)
        count = (count + 31) // 32 * 32
        for level in range(len(levels)):
            n = levels[level, 0]
            for column in range(dim):
                for i in range(n):
                    row, scale, centre = 1 + column * n + i, max(n - 1, 1), i if n > 1 else 0.5
                    for t in range(count):
                        distance = points[column, t] * scale - centre
                        table[row, t] = exp2(-sharpness * distance * distance)
            for g in range(len(groups)):
                left, rows = _expand(table, groups[g, :half], n, left_at, count)
                right, width = _expand(table, groups[g, half:], n, left_at + side, count)
                at = g * grid_size + levels[level, 1]
                for v in range(len(vectors)):
                    if live[v]:
                        _add_product(
                            table, left, rows, right, width, weights[v, :count], out, v, at
                        )


@kernel
def _gather(
    source: np.ndarray,
    row: int,
    first: int,
    order: np.ndarray,
    start: int,
    count: int,
    target: np.ndarray,
) -> bool:
    """Copy a run of samples in one row, pad it with zeros, and say if any is non-zero."""
    found = False
    for t in range(count):
        value = source[row, np.uint64(first + order[np.uint64(start + t)])]
        target[row, t] = value
        found |= value != 0.0
    for t in range(count, target.shape[1]):
        target[row, t] = 0.0
    return found


@kernel
def _expand(table: np.ndarray, columns: np.ndarray, n: int, at: int, count: int) -> tuple[int, int]:
    """The first row and the number of rows that hold all products over these columns."""
    if len(columns) == 0:
        return 0, 1
    source, rows = 1 + columns[-1] * n, n
    for axis in range(len(columns) - 2, -1, -1):
        for i in range(n - 1, -1, -1):  # backwards: block 0 overwrites its own source
            factor = 1 + columns[axis] * n + i
            for j in range(rows):
                old, new = source + j, at + i * rows + j
                if old == new:  # kept apart, as overlapping rows would not be vectorised
                    for t in range(count):
                        table[new, t] *= table[factor, t]
                else:
                    for t in range(count):
                        table[new, t] = table[old, t] * table[factor, t]
        source, rows = at, rows * n
    return source, rows


@kernel
def _add_product(
    table: np.ndarray,
    left: int,
    rows: int,
    right: int,
    width: int,
    weights: np.ndarray,
    out: np.ndarray,
    v: int,
    at: int,
) -> None:
    """Add Σ_t weights·left[i]·right[j] to out[v, at + i·width + j], in 2 × 4 register blocks."""
    for i in range(0, rows, 2):
        for j in range(0, width, 4):
            a, b = np.uint64(left + i), np.uint64(right + j)
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
            for t in range(len(weights)):
                upper, lower = weights[t] * table[a, t], weights[t] * table[left + i + 1, t]
                r0, r1 = table[b, t], table[right + j + 1, t]
                r2, r3 = table[right + j + 2, t], table[right + j + 3, t]
                s0, s1, s2, s3 = s0 + upper * r0, s1 + upper * r1, s2 + upper * r2, s3 + upper * r3
                s4, s5, s6, s7 = s4 + lower * r0, s5 + lower * r1, s6 + lower * r2, s7 + lower * r3
            sums = (s0, s1, s2, s3, s4, s5, s6, s7)
            for di in range(min(2, rows - i)):
                for dj in range(min(4, width - j)):
                    out[v, at + (i + di) * width + j + dj] += sums[4 * di + dj]


@kernel
def add_windows(
    unit: np.ndarray,
    first: int,
    order: np.ndarray,
    levels: np.ndarray,
    window: int,
    groups: np.ndarray,
    grid_size: int,
    sharpness: float,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fine levels: each sample adds to the `window` nearest centres on every axis."""
    axes, tile = groups.shape[1], _WINDOW_TILE
    table, corners = aligned_empty(axes, tile * window), np.empty(tile, np.intp)
    room = len(vectors) * tile
    sources, places, weights = np.empty(room, np.uint64), np.empty(room, np.intp), np.empty(room)
    for grid in range(len(groups) * len(levels)):
        g, level = divmod(grid, len(levels))
        n, base = levels[level, 0], g * grid_size + levels[level, 1]
        for start in range(0, len(order), tile):
            run = order[start : start + tile]
            for axis in range(axes):
                column, line = unit[groups[g, axis]], table[axis]
                for t in range(len(run)):
                    place = column[run[t]] * (n - 1)
                    edge = clamp(np.floor(place) - (window // 2 - 1), float(n - window))
                    corners[t] = (corners[t] * n if axis else 0) + int(edge)
                    for lane in range(0, window, LANES):
                        ramp_lanes(line, t * window + lane, edge + lane - place)
                for i in range(len(run) * window):
                    line[i] = exp2(-sharpness * line[i] * line[i])
            count = np.uint64(0)
            for v in range(len(vectors)):
                for t in range(len(run)):
                    weight = vectors[v, np.uint64(first + run[t])]
                    if weight != 0.0:
                        sources[count], weights[count] = t * window, weight
                        places[count] = v * out.shape[1] + base + corners[t]
                        count += np.uint64(1)
            _add_boxes(table, window, n, sources[:count], places, weights, out)


@kernel
def _add_boxes(
    table: np.ndarray,
    window: int,
    n: int,
    sources: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each weight × the outer product of the windows at its source, cornered at its place."""
    axes, last, rows = len(table), table[-1], table[max(len(table) - 2, 0)]
    if axes == 1:
        for entry in range(len(sources)):
            for lane in range(0, window, LANES):
                add_lanes(
                    out,
                    places[entry] + lane,
                    weights[entry],
                    last,
                    sources[entry] + np.uint64(lane),
                )
        return
    heights, planes = np.empty(len(sources)), 1
    for _ in range(axes - 2):
        planes *= window
    for plane in range(planes):
        for entry in range(len(sources)):
            heights[entry] = 1.0
        rest, stride, shift = plane, n * n, 0
        for axis in range(axes - 3, -1, -1):
            rest, i = divmod(rest, window)
            shift, stride = shift + i * stride, stride * n
            for entry in range(len(sources)):
                heights[entry] *= table[axis, sources[entry] + np.uint64(i)]
        for block in range(window // _BAND * (window // LANES)):
            lane, top = block * _BAND // window * LANES, block * _BAND % window
            for entry in range(len(sources)):
                if heights[entry] > _NEGLIGIBLE:
                    source, weight = sources[entry], weights[entry] * heights[entry]
                    at = places[entry] + shift + top * n + lane
                    for i in range(_BAND):
                        factor = weight * rows[source + np.uint64(top + i)]
                        add_lanes(out, at + i * n, factor, last, source + np.uint64(lane))

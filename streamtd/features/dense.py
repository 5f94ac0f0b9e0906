"""Adjoints as matrix products, for dictionaries whose features are nowhere zero."""

from collections.abc import Callable

import numpy as np

from streamtd.features.frame import TILE_VALUES, row_tiles, spans
from streamtd.features.selections import DenseSelection
from streamtd.space import States

_FEATURE_BLOCK = 256


def add_by_blocks(
    select: Callable[[np.ndarray], DenseSelection],
    states: States,
    vectors: np.ndarray,
    out: np.ndarray,
    squared: bool,
) -> None:
    """Add `vectors @ Φ` or `vectors @ Φ²` to `out`, building one small block of Φ at a time."""
    used = np.flatnonzero(vectors.any(axis=0))
    if len(used) == 0:
        return
    states = states[: used[-1] + 1]
    wide = TILE_VALUES // max(states.shape[0], states.shape[1], len(vectors))
    for block in spans(out.shape[1], max(_FEATURE_BLOCK, wide)):
        selection = select(np.arange(block.start, block.stop))
        for rows, tile in row_tiles(states, max(block.stop - block.start, states.shape[1])):
            matrix = selection.matrix(tile)
            if squared:
                matrix *= matrix
            out[:, block] += vectors[:, rows] @ matrix.T


def weighted_products(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left * weights @ right.T`, over the samples with a weight where those are few."""
    used = np.flatnonzero(weights)
    if 4 * len(used) < len(weights):
        left, weights, right = left.take(used, 1), weights[used], right.take(used, 1)
    return left @ (right * weights).T if len(right) < len(left) else (left * weights) @ right.T

"""Selections that several dictionaries share: dense blocks, products of factors, and joins."""

from abc import abstractmethod

import numpy as np

from streamtd.features.base import Panel, Selection
from streamtd.features.frame import row_tiles
from streamtd.features.vector_math import TINY
from streamtd.space import States
from streamtd.system.jit import kernel

SPARSE_SHARE = 0.1  # a feature that is non-zero on less of the box goes in a sparse panel
_FEW_STATES = 4  # too few to fill a vector
_FEW_SUMS = 3  # too few to pay for a matrix product
_BLOCK = 512


class DenseSelection(Selection):
    """Features that make one dense panel. `width` counts the temporaries that a state needs."""

    def __init__(self, count: int, width: int = 0) -> None:
        self._positions, self._width = np.arange(count), max(count, width)

    @abstractmethod
    def matrix(self, states: States) -> np.ndarray:
        """(p, n) feature values, in C order."""

    def panels(self, states: States) -> list[Panel]:
        return [Panel(self._positions, self.matrix(states))]

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        if states.shape[0] == 1:
            return np.dot(weights, self.matrix(states))
        total = np.empty((len(weights), states.shape[0]))
        for rows, tile in row_tiles(states, self._width):
            np.matmul(weights, self.matrix(tile), out=total[:, rows])
        return total


class ProductSelection(DenseSelection):
    """Features that are products of rows from a small table, whose row 0 is all ones.

    `table_width` counts the temporaries that the table needs for a state.
    """

    def __init__(self, factors: np.ndarray, table_width: int) -> None:
        count, depth = factors.shape
        super().__init__(count, table_width)
        # The kernels take two factors a step.
        self._factors = np.zeros((count, max(2, depth + depth % 2)), np.uint32)
        self._factors[:, :depth] = factors
        self._table_width = table_width

    @abstractmethod
    def table(self, states: States) -> np.ndarray:
        """The factors' values, one row a factor and one column a state, in C order."""

    def matrix(self, states: States) -> np.ndarray:
        matrix = np.empty((len(self._factors), states.shape[0]))
        _multiply(self.table(states), self._factors, matrix)
        return matrix

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        count = states.shape[0]
        if count > _FEW_STATES and len(weights) > _FEW_SUMS:
            return super().values(states, weights)
        weights = np.ascontiguousarray(weights, float)
        total = np.zeros((len(weights), count))
        if count <= _FEW_STATES:
            _sum_by_state(self.table(states), self._factors, weights, total)
            return total
        for rows, tile in row_tiles(states, 2 * self._table_width):
            _sum_by_feature(self.table(tile), self._factors, weights, total, rows.start)
        return total


class JoinedSelection(Selection):
    """Several selections, each with the positions that its features take in the whole."""

    def __init__(self, parts: list[tuple[np.ndarray, Selection]]) -> None:
        self._parts = parts

    def panels(self, states: States) -> list[Panel]:
        return [
            Panel(positions[panel.positions], panel.matrix)
            for positions, part in self._parts
            for panel in part.panels(states)
        ]

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        total = None
        for positions, part in self._parts:
            values = part.values(states, weights.take(positions, 1))
            total = values if total is None else np.add(total, values, total)
        return np.zeros((len(weights), states.shape[0])) if total is None else total


def join(parts: list[tuple[np.ndarray, Selection]]) -> Selection:
    """One selection from parts whose positions each rise."""
    return parts[0][1] if len(parts) == 1 else JoinedSelection(parts)


@kernel
def _multiply(table: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(factors)):
        for step in range(0, factors.shape[1], 2):
            a, b = factors[j, step], factors[j, step + 1]
            for t in range(table.shape[1]):
                value = table[a, t] * table[b, t] * (out[j, t] if step else 1.0)
                out[j, t] = 0.0 if abs(value) < TINY else value


@kernel
def _sum_by_state(
    table: np.ndarray, factors: np.ndarray, weights: np.ndarray, total: np.ndarray
) -> None:
    values = np.empty(len(factors))
    for t in range(table.shape[1]):
        for step in range(0, factors.shape[1], 2):
            for j in range(len(factors)):
                value = table[factors[j, step], t] * table[factors[j, step + 1], t]
                values[j] = value * values[j] if step else value
        for c in range(len(weights)):
            value = 0.0
            for j in range(len(factors)):
                value += weights[c, j] * values[j]
            total[c, t] = value


@kernel
def _sum_by_feature(
    table: np.ndarray, factors: np.ndarray, weights: np.ndarray, total: np.ndarray, first: int
) -> None:
    """Add the weighted products to total[:, first:], without storing them."""
    depth, partial = factors.shape[1], np.empty(_BLOCK)
    for start in range(0, table.shape[1], _BLOCK):
        count = np.uint64(min(_BLOCK, table.shape[1] - start))
        source, target = np.uint64(start), np.uint64(first + start)  # unsigned: no wrap-around
        for j in range(len(factors)):
            for step in range(2, depth, 2):
                a, b = factors[j, step], factors[j, step + 1]
                for t in range(count):
                    value = table[a, source + t] * table[b, source + t]
                    partial[t] = value * partial[t] if step > 2 else value
            a, b = factors[j, 0], factors[j, 1]
            for c in range(len(weights)):
                weight = weights[c, j]
                if weight != 0.0:
                    for t in range(count):
                        value = weight * table[a, source + t] * table[b, source + t]
                        total[c, target + t] += value * partial[t] if depth > 2 else value

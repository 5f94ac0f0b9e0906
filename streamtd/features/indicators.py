"""Dictionaries of 0/1 features in layers, where a state turns on at most one feature a layer."""

from abc import abstractmethod

import numpy as np
from scipy.sparse import csr_array

from streamtd.features.base import Panel, Selection
from streamtd.features.builtin import Grid
from streamtd.features.frame import row_tiles
from streamtd.features.selections import SPARSE_SHARE
from streamtd.space import States
from streamtd.system.jit import kernel

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Indicators(Grid):
    """A layer is a run of consecutive features. A subclass says which of them is on."""

    local = True

    @property
    @abstractmethod
    def layer_starts(self) -> np.ndarray:
        """The first feature of each layer, and last k."""

    @abstractmethod
    def active(self, states: States, layers: np.ndarray) -> np.ndarray:
        """(len(layers), n): the feature that is on in each of these layers, or −1 for none."""

    def layer_of(self, index: np.ndarray | int) -> np.ndarray:
        return np.asarray(self.layer_starts.searchsorted(index, "right") - 1)

    def select(self, index: np.ndarray) -> Selection:
        return _ChosenIndicators(self, np.array(index, np.intp))

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        layers = np.arange(len(self.layer_starts) - 1)
        for rows, tile in row_tiles(states, len(layers) + len(self.frame)):
            _scatter(self.active(tile, layers), vectors, rows.start, out, start)


class _ChosenIndicators(Selection):
    """Looks each active feature up in a hash table of the chosen ones."""

    def __init__(self, dictionary: Indicators, index: np.ndarray) -> None:
        layer, starts = dictionary.layer_of(index), dictionary.layer_starts
        self._dictionary, self._layers = dictionary, np.unique(layer)
        self._table, self._count = _build_table(index), len(index)
        self._common = (starts[layer + 1] - starts[layer]) * SPARSE_SHARE <= 1

    def panels(self, states: States) -> list[Panel]:
        active = self._dictionary.active(states, self._layers)
        indices, indptr = _rows(active, self._table)
        whole = csr_array((np.ones(len(indices)), indices, indptr), (states.shape[0], self._count))
        common, rare = np.flatnonzero(self._common), np.flatnonzero(~self._common)
        if len(common) == 0:
            return [Panel(rare, whole)]
        dense = Panel(common, (whole[:, common] if len(rare) else whole).toarray(order="F").T)
        return [dense, Panel(rare, whole[:, rare])] if len(rare) else [dense]

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        weights = np.ascontiguousarray(weights, float)
        total = np.zeros((len(weights), states.shape[0]))
        for rows, tile in row_tiles(states, len(self._layers) + states.shape[1]):
            active = self._dictionary.active(tile, self._layers)
            _add_weights(active, self._table, weights, total, rows.start)
        return total


@kernel
def _scatter(
    active: np.ndarray, vectors: np.ndarray, first: int, out: np.ndarray, start: int
) -> None:
    used = np.empty(active.shape[1] + 1, np.uint32)
    for v in range(len(vectors)):
        weights, target, count = vectors[v, first:], out[v, start:], 0
        for t in range(active.shape[1]):
            used[count] = t
            count += weights[t] != 0.0
        for layer in range(len(active)):
            for i in range(count):
                feature = active[layer, used[i]]
                if feature >= 0:
                    target[feature] += weights[used[i]]


@kernel
def _build_table(index: np.ndarray) -> np.ndarray:
    """Open addressing, kept mostly empty as most look-ups miss. A row is (feature, position)."""
    slots = 64
    while slots < 8 * len(index):
        slots *= 2
    table = np.empty((slots, 2), np.intp)
    for slot in range(slots):
        table[slot, 0] = table[slot, 1] = -1
    for position in range(len(index)):
        slot = _slot(table, index[position])
        table[slot, 0], table[slot, 1] = index[position], position
    return table


@kernel
def _slot(table: np.ndarray, feature: int) -> np.uint64:
    """The row that holds this feature, or else an empty one, whose position is −1."""
    mask = np.uint64(len(table) - 1)
    slot = (np.uint64(feature) * _SPREAD >> np.uint64(32)) & mask
    while (table[slot, 0] != feature) & (table[slot, 0] != -1):
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _rows(active: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """CSR (indices, indptr) of the chosen features that are on."""
    indices, indptr = np.empty(active.size + 1, np.int32), np.zeros(active.shape[1] + 1, np.int32)
    count = 0
    for t in range(active.shape[1]):
        for layer in range(len(active)):
            position = table[_slot(table, active[layer, t]), 1]
            indices[count] = position
            count += position >= 0
        indptr[t + 1] = count
    return indices[:count], indptr


@kernel
def _add_weights(
    active: np.ndarray, table: np.ndarray, weights: np.ndarray, total: np.ndarray, first: int
) -> None:
    samples = np.empty(active.shape[1] + 1, np.uint32)
    positions = np.empty(active.shape[1] + 1, np.uint32)
    for layer in range(len(active)):
        count = 0
        for t in range(active.shape[1]):
            position = table[_slot(table, active[layer, t]), 1]
            samples[count], positions[count] = t, position
            count += position >= 0
        for c in range(len(weights)):
            for i in range(count):
                total[c, np.uint64(first + samples[i])] += weights[c, positions[i]]

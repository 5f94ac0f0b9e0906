"""The papers' irrelevant features: Gaussian noise that is fixed for each state."""

import numpy as np

from streamtd.features.builtin import BuiltIn, whole
from streamtd.features.dense import add_by_blocks
from streamtd.features.frame import Columns, Frame, row_tiles
from streamtd.features.hashing import hash_columns, normals
from streamtd.features.selections import DenseSelection
from streamtd.space import States

_FEW_STATES = 8  # not worth a search for repeats


class Noise(BuiltIn):
    """`count` independent standard normal numbers for each distinct state, hashed from its value.

    States count as the same when they are equal in float32.
    """

    kind = "noise"
    unit_variance = True

    def __init__(self, count: int, seed: int = 0, *, columns: Columns = None) -> None:
        super().__init__(columns)
        self.count, self.seed = whole("the count", count), whole("the seed", seed, 0)

    @property
    def size(self) -> int:
        return self.count

    @property
    def magnitude(self) -> float:
        return 5.0

    def name(self, index: int) -> str:
        return f"noise{index}"

    def select(self, index: np.ndarray) -> "_NoiseOfStates":
        return _NoiseOfStates(self.frame, self.seed, index)

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        keys, which = np.unique(_keys(self.frame, self.seed, states), return_inverse=True)
        merged = np.array([np.bincount(which, vector, len(keys)) for vector in vectors])
        block = out[:, start : start + self.size]
        add_by_blocks(_NoiseOfKeys, keys[:, None], merged, block, squared)


class _NoiseOfKeys(DenseSelection):
    """Takes an (n, 1) array of keys as its states."""

    def __init__(self, index: np.ndarray) -> None:
        super().__init__(len(index))
        self._index = np.array(index, np.intp)

    def matrix(self, states: States) -> np.ndarray:
        return normals(states.reshape(-1), self._index)


class _NoiseOfStates(DenseSelection):
    """Draws once for each distinct state."""

    def __init__(self, frame: Frame, seed: int, index: np.ndarray) -> None:
        super().__init__(len(index), len(frame))
        self._frame, self._seed, self._draws = frame, seed, _NoiseOfKeys(index)

    def matrix(self, states: States) -> np.ndarray:
        keys = _keys(self._frame, self._seed, states)
        if len(keys) > _FEW_STATES:
            distinct, which = np.unique(keys, return_inverse=True)
            if 2 * len(distinct) < len(keys):
                return self._draws.matrix(distinct).take(which, 1)
        return self._draws.matrix(keys)

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        if states.shape[0] <= _FEW_STATES:
            return super().values(states, weights)
        distinct, which = np.unique(_keys(self._frame, self._seed, states), return_inverse=True)
        return self._draws.values(distinct[:, None], weights).take(which, 1)


def _keys(frame: Frame, seed: int, states: States) -> np.ndarray:
    if states.shape[0] > 64:
        tiles = [tile for _, tile in row_tiles(states, len(frame))]
        if len(tiles) > 1:
            return np.concatenate([_keys(frame, seed, tile) for tile in tiles])
    values = np.add(frame.raw(states), 0.0, dtype=np.float32, order="C")  # adding 0 makes −0 into 0
    return hash_columns(seed, values.view(np.uint32))

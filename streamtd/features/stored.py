"""Some of the stored columns as features: `identity@columns`."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from streamtd.features.base import Dictionary, Panel, Selection
from streamtd.features.builtin import BuiltIn
from streamtd.features.frame import Columns, Frame, row_tiles
from streamtd.features.identity import Identity
from streamtd.space import States, StateSpace


class Stored(BuiltIn):
    """`Identity` on the chosen columns, in the order given."""

    kind = "stored"
    unit_variance = True

    def __init__(self, *, columns: Columns) -> None:
        super().__init__(columns)
        self._identity = Identity()

    def bind(self, space: StateSpace) -> Self:
        frame = super().bind(space).frame
        arrays = (space.low, space.high, space.integer, space.density)
        low, high, integer, density = (values[frame.columns] for values in arrays)
        chosen = StateSpace(
            low, high, integer, density, space.transitions, space.sparse, frame.names
        )
        return self._with(frame, Identity().bind(chosen))

    def _with(self, frame: Frame, identity: Any) -> Self:
        result = type(self)(columns=self.chosen)
        result._frame, result._identity = frame, identity
        return result

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        stored = super().from_state(state)
        frame = stored.frame
        return stored._with(frame, Identity.from_state({"dim": len(frame), "names": frame.names}))

    @property
    def size(self) -> int:
        return len(self.frame)

    @property
    def spec(self) -> str:
        return "identity" + super().spec.removeprefix(self.kind)

    def name(self, index: int) -> str:
        return self.frame.names[index]

    def select(self, index: np.ndarray) -> Selection:
        return _OnColumns(self.frame, self._identity.select(index))

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        for rows, tile in row_tiles(states, len(self.frame) + len(vectors)):
            chosen, weights = _chosen(self.frame, tile), np.ascontiguousarray(vectors[:, rows])
            if squared:
                self._identity.add_squares(chosen, weights[0], out[0, start : start + self.size])
            else:
                self._identity.add_adjoint_at(chosen, weights, out, start)

    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        return self._identity.scales(mean, square, stored_only)

    @property
    def magnitude(self) -> float:
        return self._identity.magnitude

    def shifted(self) -> tuple[Dictionary, np.ndarray | None]:
        identity, shift = self._identity.shifted()
        return self._with(self.frame, identity), shift


class _OnColumns(Selection):
    def __init__(self, frame: Frame, inner: Selection) -> None:
        self._frame, self._inner = frame, inner

    def panels(self, states: States) -> list[Panel]:
        return self._inner.panels(_chosen(self._frame, states))

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        total = np.empty((len(weights), states.shape[0]))
        for rows, tile in row_tiles(states, len(self._frame) + weights.shape[1]):
            total[:, rows] = self._inner.values(_chosen(self._frame, tile), weights)
        return total


def _chosen(frame: Frame, states: States) -> States:
    if isinstance(states, np.ndarray):
        return np.asfortranarray(frame.raw(states).T)
    return csr_array(states[:, frame.columns])

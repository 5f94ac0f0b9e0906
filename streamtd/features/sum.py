"""Several dictionaries side by side."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from streamtd.features.base import Dictionary, Selection
from streamtd.features.scaling import largest_deviation
from streamtd.features.selections import join
from streamtd.space import States, StateSpace


class Sum(Dictionary):
    """The features of each part in turn. `a + b` makes one."""

    kind = "sum"

    def __init__(self, *parts: Dictionary) -> None:
        if not parts or not all(isinstance(part, Dictionary) for part in parts):
            raise ValueError("a Sum takes one or more dictionaries; wrap a function in Function")
        self.parts: list[Dictionary] = [inner for part in parts for inner in parts_of(part)]

    def bind(self, space: StateSpace) -> "Sum":
        return Sum(*(part.bind(space) for part in self.parts))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(part.size for part in self.parts)]

    def _spans(self) -> Iterator[tuple[Dictionary, slice]]:
        return zip(self.parts, map(slice, self._starts, self._starts[1:]))

    @property
    def size(self) -> int:
        return self._starts[-1]

    @property
    def spec(self) -> str:
        return "+".join(part.spec for part in self.parts)

    def name(self, index: int) -> str:
        for part, span in self._spans():
            if span.start <= index < span.stop:
                return part.name(index - span.start)
        raise IndexError(f"there is no feature {index} among {self.size}")

    def select(self, index: np.ndarray) -> Selection:
        index, parts = np.asarray(index, np.intp), []
        for part, span in self._spans():
            positions = ((index >= span.start) & (index < span.stop)).nonzero()[0]
            if len(positions):
                parts.append((positions, part.select(index[positions] - span.start)))
        return join(parts)

    def add_adjoint(self, states: States, vectors: np.ndarray, out: np.ndarray) -> None:
        for part, span in self._spans():
            part.add_adjoint_at(states, vectors, out, span.start)

    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        for part, span in self._spans():
            part.add_squares(states, weights, out[span])

    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        return np.concatenate(
            [part.scales(mean[span], square[span], stored_only) for part, span in self._spans()]
        )

    def level(self, scales: np.ndarray, mean: np.ndarray, square: np.ndarray) -> None:
        """Beside a part of unit variance, give each other part one divisor that makes it a match.

        This changes `scales`, which are those of the stored columns only.
        """
        if any(part.unit_variance for part in self.parts):
            for part, span in self._spans():
                if not part.unit_variance:
                    scales[span] = largest_deviation(mean[span], square[span])

    @property
    def magnitude(self) -> float:
        return max(part.magnitude for part in self.parts)

    def shifted(self) -> tuple[Dictionary, np.ndarray | None]:
        parts, shifts = zip(*(part.shifted() for part in self.parts))
        if all(shift is None for shift in shifts):
            return self, None
        whole = np.zeros(self.size)
        for (_, span), shift in zip(self._spans(), shifts):
            if shift is not None:
                whole[span] = shift
        return Sum(*parts), whole

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "parts": [part.state() for part in self.parts]}


def parts_of(dictionary: Dictionary) -> list[Dictionary]:
    """The parts of a sum, or else the dictionary alone."""
    return dictionary.parts if isinstance(dictionary, Sum) else [dictionary]

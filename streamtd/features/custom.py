"""A user's own features: a vectorised function, or an object with the three operations."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from streamtd.errors import DataError
from streamtd.features.base import Dictionary
from streamtd.features.dense import add_by_blocks
from streamtd.features.frame import row_tiles
from streamtd.features.scaling import deviation
from streamtd.features.selections import DenseSelection
from streamtd.space import States, StateSpace

OPERATIONS = ("size", "columns", "adjoint", "moments")
_FEW_WEIGHTS = 8  # distinct sample weights that are worth one call of `moments` each


class Custom(Dictionary):
    """User code, which sees float64 states and whose results are checked. Saved by name only."""

    kind = "custom"

    def __init__(self, source: Any, names: Sequence[str] | None) -> None:
        self.source = source
        self.names = None if names is None else [str(name) for name in names]
        self.label: str = getattr(source, "__name__", type(source).__name__)
        self._size, self._dim, self._magnitude = 0, 0, 1.0

    def bind(self, space: StateSpace) -> Self:
        if self._dim not in (0, space.dim):
            raise DataError(f"{self.label} is for {self._dim} state columns, not {space.dim}")
        if self._dim:
            return self
        # Corners of the box need not be states of the log, so values there may be undefined.
        with np.errstate(all="ignore"):
            size, values = self._probe(np.array([space.low, space.high, space.low], float))
        bound = self._laid_out(size, space.dim)
        bound._magnitude = float(np.abs(values[np.isfinite(values)]).max(initial=0.0)) or 1.0
        return bound

    def _laid_out(self, size: int, dim: int) -> Self:
        if size < 1:
            raise DataError(f"{self.label} has no features; it must give at least one")
        if self.names is not None and len(self.names) != size:
            raise ValueError(f"{self.label} has {size} features but {len(self.names)} names")
        bound = copy.copy(self)
        bound._size, bound._dim = size, dim
        return bound

    @abstractmethod
    def _probe(self, states: np.ndarray) -> tuple[int, np.ndarray]:
        """k, and unchecked values of some features on these states."""

    @abstractmethod
    def evaluate(self, states: States, index: np.ndarray) -> np.ndarray:
        """(p, n) checked feature values, in a new C-order array."""

    @property
    def size(self) -> int:
        return self._size

    @property
    def magnitude(self) -> float:
        return self._magnitude

    @property
    def spec(self) -> str:
        return f"custom:{self.label}"

    def name(self, index: int) -> str:
        return f"{self.label}[{index}]" if self.names is None else self.names[index]

    def select(self, index: np.ndarray) -> DenseSelection:
        return _CustomColumns(self, np.array(index, np.intp))

    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        return np.ones(len(mean)) if stored_only else deviation(mean, square)

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.label, "size": self._size, "dim": self._dim}

    def restored(self, state: dict[str, Any]) -> Self:
        """Laid out as in a saved `state()`."""
        size = self._size or getattr(self.source, "size", state["size"])
        if size != state["size"]:
            raise DataError(
                f"the model has {state['size']} features from {state['name']}, but {self.label} "
                f"has {size}; pass the dictionary that it was fitted with"
            )
        return self._laid_out(state["size"], state["dim"])

    def _checked(self, call: str, result: Any, shape: tuple[int, ...]) -> np.ndarray:
        values = _numbers(call, result)
        if values.shape != shape:
            raise DataError(f"{call} returned the shape {values.shape}; it must return {shape}")
        if not np.isfinite(values).all():
            place = tuple(np.argwhere(~np.isfinite(values))[0])
            raise DataError(
                f"{call} returned {values[place]} in column {place[-1]} of its result; "
                "features must be finite for every state"
            )
        return values


class Function(Custom):
    """Features from a vectorised function of (n, d) states that returns (n, k) values."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str] | None = None) -> None:
        super().__init__(function, names)

    def _probe(self, states: np.ndarray) -> tuple[int, np.ndarray]:
        values = _numbers(self.label, self.source(states))
        if values.ndim != 2 or len(values) != len(states):
            raise DataError(
                f"{self.label} returned the shape {values.shape} for states of shape "
                f"{states.shape}; it must return (n, k), one row a state"
            )
        return values.shape[1], values

    def _all(self, states: States) -> np.ndarray:
        dense = _own_copy(states)
        return self._checked(self.label, self.source(dense), (len(dense), self._size))

    def _tiles(self, states: States) -> Iterator[tuple[slice, States]]:
        return row_tiles(states, max(self._size, self._dim), least=8)

    def evaluate(self, states: States, index: np.ndarray) -> np.ndarray:
        matrix = np.empty((len(index), states.shape[0]))
        for rows, tile in self._tiles(states):
            matrix[:, rows] = self._all(tile).T[index]
        return matrix

    def add_adjoint(self, states: States, vectors: np.ndarray, out: np.ndarray) -> None:
        self.add_adjoint_at(states, vectors, out, 0)

    def add_adjoint_at(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int
    ) -> None:
        states, vectors = _weighted_only(states, vectors)
        for rows, tile in self._tiles(states):
            out[:, start : start + self._size] += vectors[:, rows] @ self._all(tile)

    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        states, vectors = _weighted_only(states, weights[None])
        for rows, tile in self._tiles(states):
            out += vectors[0, rows] @ self._all(tile) ** 2


class Operations(Custom):
    """Features from an object with these members, for (n, d) states:

    - `size`: k;
    - `columns(states, index)`: the (n, p) values of the features in `index`;
    - `adjoint(states, v)`: Φᵀv, (k,), for an (n,) vector;
    - `moments(states)`: the column sums of Φ and of Φ², as a pair of (k,) arrays;
    - optionally `names`: k strings.
    """

    def __init__(self, source: Any) -> None:
        super().__init__(source, getattr(source, "names", None))

    def _probe(self, states: np.ndarray) -> tuple[int, np.ndarray]:
        size = self.source.size
        if not isinstance(size, int | np.integer):
            raise ValueError(f"{self.label}.size must be an integer attribute: the feature count")
        index = np.arange(0, size, max(1, size // 256))
        return int(size), _numbers(f"{self.label}.columns", self.source.columns(states, index))

    def evaluate(self, states: States, index: np.ndarray) -> np.ndarray:
        shape = (states.shape[0], len(index))
        if 0 in shape:
            return np.empty(shape[::-1])
        result = self.source.columns(_own_copy(states), index.copy())
        return np.array(self._checked(f"{self.label}.columns", result, shape).T, order="C")

    def add_adjoint(self, states: States, vectors: np.ndarray, out: np.ndarray) -> None:
        for vector, total in zip(vectors, out):
            used, weights = _weighted_only(states, vector[None])
            for rows, tile in row_tiles(used, self._dim):
                result = self.source.adjoint(_own_copy(tile), weights[0, rows].copy())
                total += self._checked(f"{self.label}.adjoint", result, (self._size,))

    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        distinct = np.unique(weights[weights != 0])
        if len(distinct) > _FEW_WEIGHTS:
            states, vectors = _weighted_only(states, weights[None])
            add_by_blocks(self.select, states, vectors, out[None], squared=True)
            return
        for weight in distinct:
            for _, tile in row_tiles(states[np.flatnonzero(weights == weight)], self._dim):
                out += weight * self.moments(tile)[1]

    def moments(self, states: States) -> np.ndarray:
        """(2, k): the column sums of Φ and of Φ²."""
        result = self.source.moments(_own_copy(states))
        return self._checked(f"{self.label}.moments", result, (2, self._size))


class _CustomColumns(DenseSelection):
    def __init__(self, dictionary: Custom, index: np.ndarray) -> None:
        super().__init__(len(index))
        self._dictionary, self._index = dictionary, index

    def matrix(self, states: States) -> np.ndarray:
        return self._dictionary.evaluate(states, self._index)


def _numbers(call: str, result: Any) -> np.ndarray:
    try:
        values = np.asarray(result.toarray() if issparse(result) else result)
        return values.astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise DataError(f"{call} must return an array of real numbers") from None


def _own_copy(states: States) -> np.ndarray:
    """Dense float64 states that user code may keep or change."""
    return np.array(
        states if isinstance(states, np.ndarray) else states.toarray(), float, order="C"
    )


def _weighted_only(states: States, vectors: np.ndarray) -> tuple[States, np.ndarray]:
    """Drop the rows without weight, such as padding, on which user code may be undefined."""
    used = np.flatnonzero(vectors.any(axis=0))
    return (states, vectors) if len(used) == states.shape[0] else (states[used], vectors[:, used])

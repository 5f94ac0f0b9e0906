"""What the built-in dictionaries share: binding, spec strings, saving and checked settings."""

import copy
import inspect
import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from streamtd.features.base import Dictionary
from streamtd.features.frame import Bound, Columns, Frame
from streamtd.features.scaling import deviation, floored_deviation
from streamtd.space import States, StateSpace

GROUPINGS = {"all": None, "pairs": 2, "each": 1}


class BuiltIn(Dictionary):
    """A dictionary given by a few settings, on chosen columns within a box.

    A subclass keeps each argument of its constructor in an attribute of the same name. The first
    one is the spec's main argument.
    """

    kind: ClassVar[str]
    local: ClassVar[bool] = False  # each feature is near zero on most of the box

    def __init__(self, columns: Columns, low: Bound = None, high: Bound = None) -> None:
        self.chosen = None if columns is None else _column_list(columns)
        self.low, self.high = _numbers("low", low), _numbers("high", high)
        self._frame: Frame | None = None

    @property
    def frame(self) -> Frame:
        if self._frame is None:
            raise ValueError(
                f"{self.spec} is not laid out for any states yet; "
                "use features.resolve(dictionary, states), or a model's own dictionary"
            )
        return self._frame

    def bind(self, space: StateSpace) -> Self:
        if self._frame is not None:
            self._frame.raw(np.empty((0, space.dim)))
            return self
        bound = copy.copy(self)
        bound._frame = Frame.over(space, self.chosen, self.low, self.high)
        bound._check(space)
        return bound

    def _check(self, space: StateSpace) -> None:
        """Raise ValueError if this dictionary makes no sense for these states."""

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The settings and their defaults, the columns aside."""
        parameters = inspect.signature(cls).parameters
        return {key: value.default for key, value in parameters.items() if key != "columns"}

    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.parameters()}

    @property
    def spec(self) -> str:
        words = [self.kind]
        for key, default in self.parameters().items():
            value = getattr(self, key)
            if value != default:
                bare = key == "over" or default is inspect.Parameter.empty
                words.append(_text(value) if bare else f"{key}={_text(value)}")
        if self.chosen is None:
            return ":".join(words)
        labels = self.chosen if self._frame is None else self._frame.labels()
        return f"{':'.join(words)}@{','.join(map(str, labels))}"

    def state(self) -> dict[str, Any]:
        columns = None if self.chosen is None else self.frame.columns.tolist()
        settings = {**self.settings(), "columns": columns}
        return {"kind": self.kind, "settings": settings, "frame": self.frame.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        dictionary = cls(**state["settings"])
        dictionary._frame = Frame(**state["frame"])
        return dictionary

    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        if stored_only:
            return np.ones(len(mean))
        return (floored_deviation if self.local else deviation)(mean, square)

    def add_adjoint(self, states: States, vectors: np.ndarray, out: np.ndarray) -> None:
        self.add_adjoint_at(states, vectors, out, 0)

    def add_adjoint_at(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int
    ) -> None:
        self._add(states, self._checked(states, vectors, out, start), out, start, squared=False)

    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        vectors = self._checked(states, weights[None], out[None], 0)
        self._add(states, vectors, out[None], 0, squared=True)

    def _checked(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int
    ) -> np.ndarray:
        """The vectors as kernels take them. Kernels do not check indices, so check shapes here."""
        fits = out.shape[1] >= start + self.size and out.dtype == float and out.flags.c_contiguous
        if not fits or vectors.shape != (len(out), states.shape[0]):
            raise ValueError(
                f"vectors must be (l, {states.shape[0]}) and out a C-order float64 "
                f"(l, {self.size}), not {vectors.shape} and {out.shape}"
            )
        return np.ascontiguousarray(vectors, float)

    @abstractmethod
    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        """Add `vectors @ Φ` or `vectors @ Φ²` to `out`, from its column `start` on."""


class Grid(BuiltIn):
    """One grid over all the chosen columns, one over each, or one over every pair."""

    def __init__(self, over: str, columns: Columns, low: Bound, high: Bound) -> None:
        super().__init__(columns, low, high)
        if over not in GROUPINGS:
            raise ValueError(f"over must be 'all', 'pairs' or 'each', not {over!r}")
        self.over = over

    def _check(self, space: StateSpace) -> None:
        if self.group_count == 0:
            raise ValueError(f"{self.spec} has one column, which makes no pair; drop 'pairs'")

    @property
    def axes(self) -> int:
        """The dimension of one grid."""
        return GROUPINGS[self.over] or len(self.frame)

    @property
    def group_count(self) -> int:
        return math.comb(len(self.frame), self.axes)

    @cached_property
    def groups(self) -> np.ndarray:
        """(group_count, axes): the frame's columns under each grid."""
        return np.array(list(itertools.combinations(range(len(self.frame)), self.axes)), np.intp)


def digits(numbers: np.ndarray, base: np.ndarray | int, places: int) -> np.ndarray:
    """(len(numbers), places): grid coordinates from positions in C order."""
    result = np.empty((len(numbers), places), np.intp)
    for place in range(places - 1, 0, -1):
        numbers, result[:, place] = np.divmod(numbers, base)
    result[:, :1] = numbers[:, None]
    return result


def whole(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    """A setting that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def positive(name: str, value: Any) -> float:
    """A setting that must be a positive number."""
    if not isinstance(value, Real) or not 1e-100 < float(value) < 1e100:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def level_list(levels: Sequence[int] | int) -> list[int]:
    """The resolutions of a grid, from one number or several."""
    result = [whole("a level", level) for level in _listed(levels)]
    if not result:
        raise ValueError("give at least one level, such as [2, 4, 8]")
    return result


def _listed(values: Any) -> list[Any]:
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def _column_list(columns: Columns) -> list[int | str]:
    return [c if isinstance(c, str) else whole("a column", c, 0) for c in _listed(columns)]


def _numbers(name: str, bound: Bound) -> list[float] | None:
    try:
        return None if bound is None else [float(value) for value in _listed(bound)]
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or one for each column, not {bound!r}") from None


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).removesuffix(".0").replace("e+", "e")

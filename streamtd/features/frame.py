"""The state columns that a dictionary reads, and the box that it is laid over."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from streamtd.errors import DataError
from streamtd.space import States, StateSpace

Columns: TypeAlias = Sequence[int | str] | int | str | None
Bound: TypeAlias = Sequence[float] | np.ndarray | float | None

TILE_VALUES = 1 << 18  # float64 values in one temporary


def spans(count: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(count)."""
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def row_tiles(states: States, width: int, least: int = 64) -> Iterator[tuple[slice, States]]:
    """Runs of states, short enough that `width` values for each make a small temporary."""
    count, step = states.shape[0], max(least, TILE_VALUES // max(width, 1) // least * least)
    for rows in spans(count, step):
        yield rows, states if count <= step else states[rows]


class Frame:
    """Chosen columns of `dim`-column states, with a name and a range for each."""

    def __init__(
        self,
        dim: int,
        columns: Sequence[int],
        names: Sequence[str],
        low: Sequence[float],
        high: Sequence[float],
    ) -> None:
        self.dim, self.columns, self.names = dim, np.array(columns, np.intp), list(names)
        self.low, self.high = np.array(low, float), np.array(high, float)
        if not len(self.columns) == len(self.names) == len(self.low) == len(self.high):
            raise ValueError("every column needs a name, a low and a high")
        self._whole = np.array_equal(self.columns, np.arange(dim))
        # A constant column sits in the middle of a box of its own size.
        margin = np.where(self.high > self.low, 0.0, 0.5 * np.maximum(1.0, np.abs(self.low)))
        self.origin, self.extent = self.low - margin, self.high - self.low + 2 * margin
        self._origin, self._extent = self.origin[:, None], self.extent[:, None]

    @classmethod
    def over(cls, space: StateSpace, columns: Columns, low: Bound, high: Bound) -> "Frame":
        """Look the columns up in a log. A bound that is not given is the log's."""
        chosen = _find_columns(space, columns)
        names = [str(space.name(column)) for column in chosen]
        lows = _bound("low", low, space.low[chosen])
        highs = _bound("high", high, space.high[chosen])
        for name, least, most in zip(names, lows, highs):
            if least > most:
                raise ValueError(
                    f"the box for {name} runs from {least:g} down to {most:g}; "
                    "give a low that is below high"
                )
        return cls(space.dim, chosen, names, lows, highs)

    def __len__(self) -> int:
        return len(self.columns)

    def narrowed(self, axes: np.ndarray) -> tuple["Frame", np.ndarray]:
        """A frame without the columns that `axes` never names, and `axes` renumbered for it."""
        used = np.unique(axes)
        if 2 * len(used) > len(self):  # gathering would cost more than it saves
            return self, axes
        names = [self.names[axis] for axis in used]
        low, high = self.low[used].tolist(), self.high[used].tolist()
        return Frame(self.dim, self.columns[used].tolist(), names, low, high), used.searchsorted(
            axes
        )

    def raw(self, states: States) -> np.ndarray:
        """The chosen columns as rows, (len(self), n), in the type that they came in."""
        if states.shape[1] != self.dim:
            raise DataError(
                f"the dictionary is laid out for states of {self.dim} columns, "
                f"and these have {states.shape[1]}"
            )
        if isinstance(states, np.ndarray):
            return states.T if self._whole else states.T[self.columns]
        return (states if self._whole else states[:, self.columns]).toarray().T

    def unit(self, states: States) -> np.ndarray:
        """The chosen columns as C-order float64 rows, with the box mapped to [0, 1]."""
        unit = np.subtract(self.raw(states), self._origin, order="C")
        unit /= self._extent
        return unit

    def position(self, axis: int, unit: float) -> str:
        """A coordinate of the unit box, written in the column's own units."""
        value = self.origin[axis] + unit * self.extent[axis]
        digits = 5 + int(np.log10(max(1.0, abs(value) / self.extent[axis])))
        return f"{0.0 if abs(value) < 1e-12 * self.extent[axis] else value:.{digits}g}"

    def labels(self) -> list[int | str]:
        """The columns as a spec can hold them: by name where the name is safe to write."""
        return [
            name if re.fullmatch(r"[^\W\d][\w.\[\]-]*", name) else int(column)
            for name, column in zip(self.names, self.columns)
        ]

    def state(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""
        return {
            "dim": int(self.dim),
            "columns": self.columns.tolist(),
            "names": self.names,
            "low": self.low.tolist(),
            "high": self.high.tolist(),
        }


def _find_columns(space: StateSpace, columns: Columns) -> list[int]:
    if columns is None:
        return list(range(space.dim))
    numbers = {space.name(column): column for column in range(space.dim)}
    chosen = []
    for column in [columns] if isinstance(columns, int | str) else columns:
        number = numbers.get(column, -1) if isinstance(column, str) else column
        if not 0 <= number < space.dim:
            known = ", ".join(list(numbers)[:12]) + (", …" if space.dim > 12 else "")
            raise ValueError(
                f"the states have no column {column!r}; "
                f"give a number from 0 to {space.dim - 1} or one of {known}"
            )
        chosen.append(number)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"choose at least one column, and each only once, not {columns!r}")
    return chosen


def _bound(side: str, given: Bound, default: np.ndarray) -> list[float]:
    values = np.asarray(default if given is None else given, float)
    if values.ndim > 1 or values.size not in (1, len(default)):
        raise ValueError(
            f"{side} has {values.size} values for {len(default)} columns; "
            "give one number, or one for each column"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{side} must be finite; leave it out to use the range of the data")
    return np.broadcast_to(values, len(default)).tolist()

"""The one or two state columns that a map shows, and where the other columns are held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtd.features import OneHot
from streamtd.features.builtin import BuiltIn
from streamtd.features.sum import parts_of
from streamtd.model import Model
from streamtd.plots.canvas import NothingToPlotError

_POINTS = {1: 600, 2: 240}  # an axis, by the number of axes
_MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Slice:
    """A box over some columns, cut into cells."""

    columns: list[int]
    names: list[str]
    edges: list[np.ndarray]
    at: np.ndarray  # a whole state, which gives the other columns
    whole: list[int]  # the columns at which a one-hot dictionary takes only whole numbers

    @property
    def discrete(self) -> bool:
        return set(self.columns) <= set(self.whole)

    @property
    def centres(self) -> list[np.ndarray]:
        return [(edges[:-1] + edges[1:]) / 2 for edges in self.edges]

    @property
    def extent(self) -> Any:
        return tuple(end for edges in self.edges for end in (edges[0], edges[-1]))

    def values(self, model: Model) -> np.ndarray:
        """The model in each cell: (actions or 1, first axis, second axis or 1)."""
        first, *second = self.centres
        states, lines = np.tile(self.at, (len(first), 1)), []
        states[:, self.columns[0]] = first
        for level in second[0] if second else [0.0]:
            states[:, self.columns[1:]] = level
            states[:, self.whole] = states[:, self.whole].round()
            lines.append(model.predict(states).reshape(len(first), -1).T)
        return np.stack(lines, axis=-1)


def slice_of(
    model: Model, columns: Sequence[int | str] | None = None, box: Any = None, at: Any = None
) -> Slice:
    """What is not given comes from the model's coverage, or else from its dictionary's box."""
    ranges, centre = _known(model)
    if model.state_dim > _MOST_COLUMNS or not (ranges or box is not None):
        raise NothingToPlotError(
            "the model records no range of states to draw over; diagnostics record one, unless "
            "the states are sparse or very wide"
        )
    default = list(ranges or range(model.state_dim))[:2]
    chosen = default if columns is None else [_column(model, column) for column in columns]
    if len(set(chosen)) != len(chosen) or len(chosen) not in (1, 2):
        raise ValueError(f"columns is {columns!r}; give one or two different state columns")
    if box is None and not ranges.keys() >= set(chosen):
        raise ValueError("the model records no range for these columns; give box=[(low, high), …]")
    ends = np.array([ranges[column] for column in chosen] if box is None else box, float)
    state = centre if at is None else np.array(at, float)
    if ends.shape != (len(chosen), 2) or state.shape != centre.shape:
        raise ValueError(
            f"give box as {len(chosen)} pairs (low, high), and at as {model.state_dim} numbers"
        )
    whole, points = _whole_columns(model), _POINTS[len(chosen)]
    state[whole] = state[whole].round()
    edges = [_edges(low, high, points, c in whole) for c, (low, high) in zip(chosen, ends)]
    return Slice(chosen, [column_name(model, c) for c in chosen], edges, state, whole)


def coverage_slice(model: Model) -> Slice:
    """The cells in which the log's states were counted."""
    if (table := model.tables.get("coverage")) is None:
        raise NothingToPlotError(
            "the model holds no count of the log's states; diagnostics make one, unless the "
            "states are sparse or very wide"
        )
    columns = table["columns"].tolist()
    edges = [
        _edges(low, high, cells, discrete=low % 1 == 0 and cells == high - low + 1 > 1)
        for low, high, cells in zip(table["low"], table["high"], table["counts"].shape[1:])
    ]
    names = [column_name(model, column) for column in columns]
    return Slice(columns, names, edges, table["centre"] * 1.0, _whole_columns(model))


def column_name(model: Model, column: int) -> str:
    return f"x{column}" if model.columns is None else model.columns[column]


def _known(model: Model) -> tuple[dict[int, tuple[float, float]], np.ndarray]:
    """The range of each column that has one, the best to draw first, and a central state."""
    ranges: dict[int, tuple[float, float]] = {}
    centre = np.zeros(model.state_dim)
    for part in parts_of(model.dictionary):
        if isinstance(part, BuiltIn):
            frame = part.frame
            ranges |= dict(zip(frame.columns.tolist(), zip(frame.low, frame.high)))
            centre[frame.columns] = (frame.low + frame.high) / 2
    if (table := model.tables.get("coverage")) is not None:
        counted = dict(zip(table["columns"].tolist(), zip(table["low"], table["high"])))
        others = {column: ends for column, ends in ranges.items() if column not in counted}
        return counted | others, table["centre"] * 1.0
    return ranges, centre


def _whole_columns(model: Model) -> list[int]:
    parts = [part for part in parts_of(model.dictionary) if isinstance(part, OneHot)]
    return [column for part in parts for column in part.frame.columns.tolist()]


def _column(model: Model, column: int | str) -> int:
    names = [column_name(model, number) for number in range(model.state_dim)]
    if column in names:
        return names.index(str(column))
    if isinstance(column, str) or not 0 <= column < len(names):
        raise ValueError(f"the model has no column {column!r}; it has {', '.join(names[:12])}")
    return int(column)


def _edges(low: float, high: float, cells: int, discrete: bool) -> np.ndarray:
    if discrete:
        first, last = np.ceil(low), np.floor(high)
        return np.linspace(first - 0.5, last + 0.5, min(int(last - first) + 1, cells) + 1)
    margin = 0.0 if high != low else max(abs(low), 1.0) / 2
    return np.linspace(low - margin, high + margin, cells + 1)

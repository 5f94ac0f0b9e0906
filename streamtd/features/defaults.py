"""The dictionary for a log that comes with no `features`."""

import math

from streamtd.space import StateSpace

_MOST_CELLS = 20_000
_MOST_GRID_COLUMNS = 64
_GRIDS = {
    1: "rbf:2,4,8,16,32,64",
    2: "rbf:2,4,8,16,32",
    3: "rbf:2,4,8,12",
    4: "fourier:2+rbf:3,5:pairs",
    5: "rbf:2,3+rbf:5:pairs",
    6: "rbf:2,3+rbf:5:pairs",
}


def default_spec(space: StateSpace) -> str:
    """A table for discrete states, grids for a few columns, and the columns themselves if many."""
    if space.sparse or space.dim > _MOST_GRID_COLUMNS:
        return "identity"
    if space.integer.all():
        cells = math.prod(int(high - low) + 1 for low, high in zip(space.low, space.high))
        # One column of whole numbers is a label, whose order need mean nothing.
        if cells <= (max(_MOST_CELLS, space.transitions) if space.dim == 1 else _MOST_CELLS):
            return "onehot"
    if space.dim in _GRIDS:
        return _GRIDS[space.dim]
    return "identity+rbf:3,5:pairs" if space.dim <= 12 else "identity+rbf:3,5,9:each+rbf:3:pairs"

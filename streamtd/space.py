"""States, and what a log says about them: all that a dictionary needs to lay itself out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

States: TypeAlias = np.ndarray | csr_array

MOST_ACTIONS = 1024  # distinct labels; a log with more counts as having continuous actions
LARGEST = 1e100  # products of two values, summed, must stay within float64


@dataclass(frozen=True)
class StateSpace:
    """One entry a state column in each array, over states and next states alike."""

    low: np.ndarray
    high: np.ndarray
    integer: np.ndarray  # every value is a whole number
    density: np.ndarray  # the share of transitions whose state is non-zero here
    transitions: int
    sparse: bool = False
    names: Sequence[str] | None = None

    @property
    def dim(self) -> int:
        return len(self.low)

    def name(self, column: int) -> str:
        """The column's name in the log, or `x<column>` where the log gave none."""
        return f"x{column}" if self.names is None else self.names[column]


def equal_rows(a: States, b: States) -> np.ndarray:
    """Whether each row of `a` equals the same row of `b`."""
    if not isinstance(a, np.ndarray):
        return np.diff((a != b).indptr) == 0
    # Reducing short rows is slow, and unequal rows are mostly settled by their first column.
    same = a[:, 0] == b[:, 0]
    if same.any():
        same[np.flatnonzero(a != b) // a.shape[1]] = False
    return same

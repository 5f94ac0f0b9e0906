"""What the passes ask of a dictionary: chosen columns, the adjoint and column moments.

`states` is always (n, d): a float32 or float64 array whose transpose is C-contiguous (possibly
read-only and mapped from disk), or a CSR array. Operations run on several threads at once.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from streamtd.features.frame import TILE_VALUES
from streamtd.space import States, StateSpace


class Panel(NamedTuple):
    """Some of a selection's features on n states, in float64."""

    positions: np.ndarray  # where in the selection they stand
    matrix: np.ndarray | csr_array  # dense: (len(positions), n), C order; CSR: (n, len(positions))


class Selection(ABC):
    """A few features of a dictionary, prepared once and evaluated on many chunks."""

    @abstractmethod
    def panels(self, states: States) -> list[Panel]:
        """Every selected feature, in exactly one panel: sparse if it is zero on most states.

        Which features share a panel must not depend on the values in `states`.
        """

    def values(self, states: States, weights: np.ndarray) -> np.ndarray:
        """(c, n) weighted sums of the selected features, for (c, p) weights."""
        total = np.zeros((len(weights), states.shape[0]))
        for positions, matrix in self.panels(states):
            total += weights[:, positions] @ (
                matrix if isinstance(matrix, np.ndarray) else matrix.T
            )
        return total


class Dictionary(ABC):
    """A family of k features of a state. `bind` lays it out for a log before any other use."""

    unit_variance = False  # even where only stored columns are scaled

    @abstractmethod
    def bind(self, space: StateSpace) -> "Dictionary":
        """A copy laid out for these states. One that is already bound keeps its layout."""

    @property
    @abstractmethod
    def size(self) -> int:
        """k, the number of features."""

    @property
    @abstractmethod
    def spec(self) -> str:
        """The string that `--features` takes for this dictionary."""

    @abstractmethod
    def name(self, index: int) -> str:
        """A readable name for one feature."""

    @abstractmethod
    def select(self, index: np.ndarray) -> Selection:
        """Prepare distinct features, in any order, at a cost that does not grow with k."""

    @abstractmethod
    def add_adjoint(self, states: States, vectors: np.ndarray, out: np.ndarray) -> None:
        """Add `vectors @ Φ` to `out`, in float64: (l, n) and (l, k), both C order.

        Vectors are often mostly zero (one an action), and so are whole trailing columns.
        """

    def add_adjoint_at(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int
    ) -> None:
        """`add_adjoint` into columns start to start + k of a wider `out`, as a sum needs."""
        block = out[:, start : start + self.size]
        if len(block) > 1 and block.size <= TILE_VALUES:
            own = np.zeros(block.shape)
            self.add_adjoint(states, vectors, own)
            block += own
        else:
            for v in range(len(block)):
                self.add_adjoint(states, vectors[v : v + 1], block[v : v + 1])

    @abstractmethod
    def add_squares(self, states: States, weights: np.ndarray, out: np.ndarray) -> None:
        """Add `weights @ Φ²` to `out`: (n,) and (k,). With the adjoint, this gives the moments."""

    @abstractmethod
    def scales(self, mean: np.ndarray, square: np.ndarray, stored_only: bool) -> np.ndarray:
        """The (k,) divisors of `standardize`, from each feature's mean and mean square.

        With `stored_only`, features that are not stored columns get 1.
        """

    @property
    def magnitude(self) -> float:
        """About the largest |φ|, which sets the level of round-off."""
        return 1.0

    def shifted(self) -> tuple["Dictionary", np.ndarray | None]:
        """The features less a (k,) shift that brings far-off columns near zero, and that shift.

        An intercept absorbs the shift exactly, and no digits are lost to cancellation.
        """
        return self, None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """JSON values from which `features.restore` rebuilds this bound dictionary."""

    def columns(self, states: Any, index: Any = None) -> np.ndarray:
        """The dense (n, p) values of the features in `index`, or of all of them."""
        states = as_states(states)
        wanted = np.arange(self.size) if index is None else np.asarray(index, np.intp).reshape(-1)
        if ((wanted < 0) | (wanted >= self.size)).any():
            raise ValueError(f"features are numbered from 0 to {self.size - 1}")
        distinct, inverse = np.unique(wanted, return_inverse=True)
        result = np.zeros((states.shape[0], len(distinct)))
        for positions, matrix in self.select(distinct).panels(states):
            result[:, positions] = matrix.T if isinstance(matrix, np.ndarray) else matrix.toarray()
        return result if index is None else result[:, inverse]

    def __add__(self, other: Any) -> "Dictionary":
        from streamtd.features.resolving import as_dictionary

        return as_dictionary([self, other])

    def __radd__(self, other: Any) -> "Dictionary":
        from streamtd.features.resolving import as_dictionary

        return as_dictionary([other, self])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.spec}>"


def as_states(states: Any) -> States:
    """Any (n, d) table of numbers, in the layout that the operations take."""
    if issparse(states):
        return csr_array(states, dtype=float)
    states = np.asarray(states)
    if states.ndim != 2:
        raise ValueError(f"states must have the shape (n, d), not {states.shape}")
    return np.asfortranarray(states, np.float32 if states.dtype == np.float32 else float)

"""Sparse linear functions of a dictionary's features, and the greedy choice between them."""

import numpy as np

from streamtd.features.base import Dictionary
from streamtd.space import States

_TIE = 1e-13  # of the values' size; closer than this, two actions differ by round-off only


class LinearValues:
    """c functions of a state, each of one action: l weight vectors × the actions, in that order.

    Feature `a·k + j` is state feature j under action a. `weights` is (l, len(index)) in the
    dictionary's raw units, and `intercepts` is (l, actions).
    """

    def __init__(
        self, dictionary: Dictionary, index: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> None:
        used = weights.any(axis=0)
        action, feature = np.divmod(index[used], dictionary.size)
        features, position = np.unique(feature, return_inverse=True)
        table = np.zeros((*intercepts.shape, len(features)))
        table[:, action, position] = weights[:, used]
        self.weights = table.reshape(intercepts.size, len(features))
        self._intercepts = intercepts.reshape(-1, 1)
        self._selection = dictionary.select(features) if len(features) else None
        self.row_bytes = 8 * (len(features) + 2 * intercepts.size)

    def __call__(self, states: States) -> np.ndarray:
        """The (c, n) values."""
        if self._selection is None:
            return self.constant(states.shape[0])
        values = self._selection.values(states, self.weights)
        values += self._intercepts
        return values

    def constant(self, n: int) -> np.ndarray:
        """The intercepts alone, as (c, n) values."""
        return np.repeat(self._intercepts, n, axis=1)


def greedy(values: np.ndarray) -> np.ndarray:
    """For (actions, n) values, the best action at each state. Ties go to the lowest."""
    best = values.max(axis=0)
    return (values >= best - _TIE * np.abs(best)).argmax(axis=0)

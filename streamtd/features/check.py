"""A test of a dictionary's adjoint and moments against its columns."""

from typing import Any

import numpy as np

from streamtd.errors import DataError
from streamtd.features.base import Dictionary, as_states
from streamtd.features.custom import Operations
from streamtd.features.frame import TILE_VALUES, spans
from streamtd.features.resolving import resolve
from streamtd.features.sum import parts_of
from streamtd.space import States


def check_dictionary(features: Any, states: Any, tolerance: float = 1e-10) -> None:
    """Raise DataError unless the operations agree on these (n, d) states.

    `features` is anything that `solve` takes. Every column is built, so use a few hundred states.
    """
    states = as_states(states)
    for part in parts_of(resolve(features, states)):
        _check(part, states, tolerance)


def _check(dictionary: Dictionary, states: States, tolerance: float) -> None:
    count, size = states.shape[0], dictionary.size
    generator = np.random.default_rng(0)
    vectors = np.vstack([np.ones(count), generator.uniform(-1, 1, (2, count))])
    vectors[2, ::2] = 0.0
    adjoint, squares = np.zeros((3, size)), np.zeros(size)
    dictionary.add_adjoint(states, vectors, adjoint)
    dictionary.add_squares(states, vectors[0], squares)
    sums = dictionary.moments(states)[0] if isinstance(dictionary, Operations) else adjoint[0]

    def compare(what: str, index: np.ndarray, got: Any, expected: Any, bound: Any) -> None:
        got, expected = np.atleast_2d(got, expected)
        wrong = np.argwhere(~(np.abs(got - expected) <= tolerance * bound))
        if len(wrong):
            row, column = wrong[0]
            raise DataError(
                f"{dictionary.spec}: {what} gives {got[row, column]:.12g} for feature "
                f"{index[column]}, where its columns give {expected[row, column]:.12g}"
            )

    order = generator.permutation(size)
    for block in spans(size, max(1, TILE_VALUES // count)):
        index = order[block]
        phi = dictionary.columns(states, index)
        peak = np.maximum(np.abs(phi).max(axis=0), 1e-3 * dictionary.magnitude)
        compare("the adjoint", index, adjoint[:, index], vectors @ phi, count * peak)
        compare("the first moment", index, sums[index], phi.sum(axis=0), count * peak)
        compare("the second moment", index, squares[index], (phi**2).sum(axis=0), count * peak**2)
        # A feature of a state must not depend on the states or features asked for beside it.
        last = dictionary.columns(states[count - 1 :], index[::2])
        compare("the last state alone", index[::2], last, phi[-1:, ::2], peak[::2])

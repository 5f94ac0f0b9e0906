"""The one check that every dictionary shares: each operation against a dense Φ."""

import numpy as np
from scipy.sparse import csr_array

from streamtd.space import StateSpace


def box(low, high, integer=False, names=None, transitions=1000, sparse=False):
    low, high = np.array(low, float), np.array(high, float)
    flags = np.full(len(low), integer)
    return StateSpace(low, high, flags, np.ones(len(low)), transitions, sparse, names)


def unit_box(dim, **options):
    return box(np.zeros(dim), np.ones(dim), **options)


def assert_close(got, expected, scale):
    np.testing.assert_allclose(got, expected, rtol=0, atol=scale)


def assert_operations(dictionary, states, phi, seed=0, tolerance=1e-13):
    """`tolerance` is for one entry of Φ, relative to the largest."""
    rng = np.random.default_rng(seed)
    count, size = phi.shape
    if isinstance(states, np.ndarray):
        states = np.asfortranarray(states)
        states.flags.writeable = False
    peak = np.abs(phi).max(initial=1.0)
    error = tolerance * peak
    assert dictionary.size == size

    vectors = rng.uniform(-1, 1, (5, count)) * (rng.random((5, count)) < 0.2)
    vectors[1], vectors[3] = 0.0, rng.uniform(-1, 1, count)
    vectors[:, count - count // 10 :] = 0.0
    out = np.ones((5, size))
    dictionary.add_adjoint(states, vectors, out)
    assert_close(out, 1 + vectors @ phi, error * (1 + count) ** 0.5)

    for weights in rng.random(count), rng.integers(0, 3, count) / 2:
        squares = np.ones(size)
        dictionary.add_squares(states, weights, squares)
        assert_close(squares, 1 + weights @ phi**2, error * peak * (1 + count))

    for index in rng.permutation(size)[:700], rng.permutation(size)[:3], np.arange(0):
        selection = dictionary.select(index)
        assert_close(assemble(selection.panels(states), count, len(index)), phi[:, index], error)
        for sums, rows in (1, count), (2, 1), (3, 3), (7, count):
            weights = rng.uniform(-1, 1, (sums, len(index)))
            some = states[:rows] if isinstance(states, csr_array) else states[:rows].copy("F")
            expected = weights @ phi[:rows, index].T
            assert_close(selection.values(some, weights), expected, error * (1 + len(index)) ** 0.5)


def assemble(panels, count, size):
    """The (n, p) matrix of some panels, which must keep the promised layouts."""
    result = np.zeros((count, size))
    assert sorted(j for panel in panels for j in panel.positions) == list(range(size))
    for positions, matrix in panels:
        assert matrix.dtype == np.float64
        if isinstance(matrix, csr_array):
            assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
            result[:, positions] = matrix.toarray()
        else:
            assert matrix.flags.c_contiguous
            result[:, positions] = matrix.T
    return result

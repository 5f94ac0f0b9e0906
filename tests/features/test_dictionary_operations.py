"""Every built-in dictionary against its formula."""

import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dictionary_oracles as oracle
import numpy as np
import pytest
from dictionary_checks import assemble, assert_close, assert_operations, box, unit_box
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from streamtd.features import RBF, Fourier, Polynomial, Tiles, resolve, restore

# (spec, columns, Φ from the states x and the same states u in the unit box)
CASES = [
    ("rbf:1,2,4,16,17,64", 2, lambda x, u: oracle.rbf(u, [1, 2, 4, 16, 17, 64])),
    ("rbf:3,40,300:width=1.3", 1, lambda x, u: oracle.rbf(u, [3, 40, 300], 1.3)),
    ("rbf:5,35:width=1.5", 2, lambda x, u: oracle.rbf(u, [5, 35], 1.5)),
    ("rbf:2,18:width=0.4", 3, lambda x, u: oracle.rbf(u, [2, 18], 0.4)),
    ("rbf:3,1,2", 5, lambda x, u: oracle.rbf(u, [3, 1, 2])),
    ("rbf:3,50:pairs", 3, lambda x, u: oracle.rbf(u, [3, 50], over="pairs")),
    ("rbf:5,200:each", 3, lambda x, u: oracle.rbf(u, [5, 200], over="each")),
    ("rbf:4@2,0", 3, lambda x, u: oracle.rbf(u[:, [2, 0]], [4])),
    ("tiles:1,5", 2, lambda x, u: oracle.tiles(u, [1, 5])),
    ("tiles:3:tilings=3:pairs", 4, lambda x, u: oracle.tiles(u, [3], 3, "pairs")),
    ("tiles:4:each", 2, lambda x, u: oracle.tiles(u, [4], over="each")),
    ("tiles:9:tilings=4:hash=101", 30, lambda x, u: oracle.hashed_tiles(u, 9, 4, 101)),
    ("fourier:7", 1, lambda x, u: oracle.fourier(u, 7)),
    ("fourier:3", 3, lambda x, u: oracle.fourier(u, 3)),
    ("fourier:2:pairs", 4, lambda x, u: oracle.fourier(u, 2, "pairs")),
    ("fourier:4:each", 3, lambda x, u: oracle.fourier(u, 4, "each")),
    ("poly:1", 3, lambda x, u: oracle.polynomial(u, 1)),
    ("poly:5", 11, lambda x, u: oracle.polynomial(u, 5)),
    ("rff:2100:scale=0.3:seed=5", 3, lambda x, u: oracle.random_fourier(u, 2100, 0.3, 5)),
    ("rff:9", 4, lambda x, u: oracle.random_fourier(u, 9, 0.4)),
    ("noise:40:seed=2@1", 2, lambda x, u: oracle.noise(x[:, 1:], 40, 2)),
    ("identity@2,0", 3, lambda x, u: x[:, [2, 0]]),
    (
        "poly:2+identity+rbf:3,50+tiles:3+noise:5+fourier:2+identity@1+rff:4:scale=1",
        2,
        lambda x, u: np.hstack(
            [
                *(oracle.polynomial(u, 2), x, oracle.rbf(u, [3, 50]), oracle.tiles(u, [3])),
                *(oracle.noise(x, 5), oracle.fourier(u, 2), x[:, 1:]),
                oracle.random_fourier(u, 4, 1),
            ]
        ),
    ),
]
every_case = pytest.mark.parametrize(("spec", "dim", "formula"), CASES, ids=[c[0] for c in CASES])


def sample(dim, count=150):
    """A box, and float32 states in and around it."""
    rng = np.random.default_rng(dim)
    low, extent = rng.uniform(-2, 0, dim), rng.uniform(1, 3, dim)
    x = (low + extent * rng.uniform(-0.2, 1.2, (count, dim))).astype(np.float32).astype(float)
    x[::5, 0] = 0.0
    return box(low, low + extent), x, (x - low) / extent


@every_case
@pytest.mark.parametrize("layout", [np.float64, np.float32, csr_array])
def test_operations_match_the_formula(spec, dim, formula, layout):
    space, x, u = sample(dim)
    assert_operations(resolve(spec, space), layout(x), formula(x, u))


@every_case
def test_saved_pickled_and_respelt_dictionaries_are_the_same(spec, dim, formula):
    space, x, u = sample(dim, 9)
    x, phi, dictionary = np.asfortranarray(x), formula(x, u), resolve(spec, space)
    state = dictionary.state()
    copies = [
        restore(json.loads(json.dumps(state, allow_nan=False))),
        pickle.loads(pickle.dumps(dictionary)),
        resolve(dictionary.spec, space),
        resolve(dictionary, unit_box(dim)),
    ]
    for copy in copies:
        assert copy.state() == state
        assert copy.name(copy.size - 1) == dictionary.name(copy.size - 1)
        selection = pickle.loads(pickle.dumps(copy.select(np.arange(copy.size))))
        assert_close(assemble(selection.panels(x), *phi.shape), phi, 1e-12)


@every_case
def test_no_states(spec, dim, formula):
    space, x, u = sample(dim, 1)
    assert_operations(resolve(spec, space), x[:0], formula(x, u)[:0])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    dim=st.integers(1, 3),
    levels=st.lists(st.integers(1, 60), min_size=1, max_size=3),
    width=st.floats(0.05, 3),
    over=st.sampled_from(["all", "each", "pairs"]),
    count=st.integers(1, 300),
    spread=st.sampled_from([0.0, 0.5, 30.0, 1e150]),
)
def test_any_rbf_at_any_distance_from_the_box(dim, levels, width, over, count, spread):
    over = "all" if dim == 1 else over
    levels = [min(level, 12) for level in levels] if (dim, over) == (3, "all") else levels
    rng = np.random.default_rng(count)
    u = rng.random((count, dim)) + spread * rng.normal(size=(count, dim)) * (rng.random(dim) < 0.7)
    u[0] = np.round(u[0])
    dictionary = resolve(RBF(levels, width=width, over=over), unit_box(dim))
    tolerance = 3e-14 + 3e-16 * max(levels) / width  # the oracle's centres are rounded
    assert_operations(dictionary, u, oracle.rbf(u, levels, width, over), count, tolerance)


def test_windows_in_four_dimensions():
    u = np.random.default_rng(0).uniform(-0.1, 1.1, (12, 4))
    assert_operations(resolve("rbf:17", unit_box(4)), u, oracle.rbf(u, [17]))


@pytest.mark.parametrize(
    ("dictionary", "dim", "formula"),
    [
        (RBF([2, 20, 200], columns=[7]), 70, lambda u: oracle.rbf(u[:, [7]], [2, 20, 200])),
        (RBF([2, 17], over="each"), 40, lambda u: oracle.rbf(u, [2, 17], over="each")),
        (Tiles(1, over="each"), 8, lambda u: oracle.tiles(u, [1], over="each")),
        (Fourier(2), 4, lambda u: oracle.fourier(u, 2)),
        (Polynomial(3), 7, lambda u: oracle.polynomial(u, 3)),
    ],
    ids=["rbf", "rbf-each", "tiles", "fourier", "poly"],
)
def test_chunks_of_many_tiles(dictionary, dim, formula):
    u = np.random.default_rng(1).random((9001, dim))
    assert_operations(resolve(dictionary, unit_box(dim)), u, formula(u))


@pytest.mark.parametrize("over", ["all", "pairs", "each"])
def test_onehot_is_off_for_unknown_values(over):
    low, high = [-2, 0, 5], [9, 1, 5]
    x = np.random.default_rng(0).integers([-3, 0, 5], [11, 2, 6], (200, 3)).astype(float)
    x[:3, 0] = 0.5, 1e300, -1e300
    dictionary = resolve(f"onehot:{over}", box(low, high, integer=True))
    assert_operations(dictionary, x, oracle.onehot(x, low, high, over))


@pytest.mark.parametrize("value", [0.0, -3.0, 1e18])
def test_a_constant_column_sits_in_the_middle_of_its_box(value):
    x = np.column_stack([np.linspace(0, 1, 20), np.full(20, value)])
    u = np.column_stack([x[:, 0], np.full(20, 0.5)])
    phi = np.hstack([oracle.rbf(u, [1, 3, 50]), oracle.fourier(u, 2), oracle.polynomial(u, 2)])
    assert_operations(resolve("rbf:1,3,50+fourier:2+poly:2", x), x, phi)


def test_noise_follows_the_value_of_the_state():
    x = np.random.default_rng(0).choice([0.1, 0.2, 0.0, -0.0, 7.0], (100, 1))
    dictionary = resolve("noise:3000", x)
    assert_operations(dictionary, x, oracle.noise(np.abs(x), 3000))
    assert np.array_equal(dictionary.columns(x), dictionary.columns(x.astype(np.float32)))


def test_noise_is_independent_and_standard_normal():
    x = np.arange(2000.0)[:, None]
    phi = resolve("noise:500", x).columns(x)
    assert_close([phi.mean(), (phi**2).mean(), (phi**4).mean() / 10], [0, 1, 0.3], 0.007)
    assert_close(phi.T @ phi / 2000, np.eye(500), 6.5 / 2000**0.5)
    assert abs((phi[1:] * phi[:-1]).mean()) < 0.005


def test_random_fourier_features_approximate_a_gaussian_kernel():
    u = np.random.default_rng(0).random((20, 3))
    phi = resolve("rff:20000:scale=0.5", unit_box(3)).columns(u)
    kernel = np.exp(-((u[:, None] - u) ** 2).sum(axis=2) / (2 * 0.5**2))
    assert_close(phi @ phi.T / 10000, kernel, 0.04)


def test_narrow_features_go_sparse_and_wide_ones_hold_no_denormals():
    u = np.asfortranarray(np.random.default_rng(0).uniform(-1, 2, (500, 2)))
    dense, sparse = resolve("rbf:32,64", unit_box(2)).select(np.arange(5120)).panels(u)
    assert (len(dense.positions), sparse.matrix.shape) == (1024, (500, 4096))
    assert dense.matrix[dense.matrix > 0].min() ** 2 > np.finfo(float).tiny


def test_tens_of_millions_of_features_need_no_table():
    dictionary = RBF([2, 4096, 8192]).bind(unit_box(2))
    cell = np.array([[0, 0], [4000, 77], [8191, 8191]])
    index = 4 + 4096**2 + cell @ [8192, 1]
    u = np.asfortranarray((cell + np.array([0.5, -1])) / 8191)
    dictionary.select(index).values(u, np.eye(3))  # compiled outside the measurement
    tracemalloc.start()
    values = dictionary.select(index).values(u, np.eye(3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(values, np.exp(-0.625) * np.eye(3), 1e-11)
    assert peak < 1e6


def test_threads_share_one_dictionary():
    spec, dim, formula = CASES[-1]
    space, x, u = sample(dim)
    dictionary, phi = resolve(spec, space), formula(x, u)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_operations(dictionary, x, phi, seed), range(8)))


@pytest.mark.parametrize(("rows", "width"), [(4, 16), (5, 15)])
def test_wrong_shapes_never_reach_a_kernel(rows, width):
    with pytest.raises(ValueError, match="vectors must be"):
        resolve("rbf:4", unit_box(2)).add_adjoint(
            np.zeros((5, 2), order="F"), np.ones((1, rows)), np.zeros((1, width))
        )


def test_a_long_chunk_on_a_fine_level():
    rng = np.random.default_rng(0)
    u, v = np.asfortranarray(rng.uniform(-0.1, 1.1, (6000, 2))), rng.normal(size=(2, 6000))
    out = np.zeros((2, 256**2))
    resolve("rbf:256", unit_box(2)).add_adjoint(u, v, out)
    rows, columns = oracle.rbf(u[:, :1], [256]), oracle.rbf(u[:, 1:], [256])
    assert_close(out, [(rows.T * weights @ columns).ravel() for weights in v], 1e-12)


def test_a_selection_from_one_pair_ignores_the_other_columns():
    u = np.asfortranarray(np.random.default_rng(0).random((40, 9)))
    phi = oracle.rbf(u[:, [2, 7]], [2, 50])
    u[:, [0, 1, 3, 4, 5, 6, 8]] = np.nan
    pair = oracle.grids(9, "pairs").index([2, 7])
    dictionary = resolve("rbf:2,50:pairs", unit_box(9))
    assert_close(dictionary.columns(u, pair * 2504 + np.arange(2504)), phi, 1e-13)


def test_a_fourier_grid_larger_than_one_block():
    u = np.asfortranarray(np.random.default_rng(0).random((3, 2)))
    out = np.zeros((3, 601**2))
    resolve("fourier:600", unit_box(2)).add_adjoint(u, np.eye(3), out)
    assert_close(out, oracle.fourier(u, 600), 2e-12)  # the angles reach 3,000

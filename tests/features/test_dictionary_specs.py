"""Spec strings, defaults, refusals, names, scales and the saved format."""

import dictionary_oracles as oracle
import numpy as np
import pytest
from dictionary_checks import assert_close, assert_operations, box, unit_box
from scipy.sparse import csr_array

from streamtd.errors import DataError, TooLargeError
from streamtd.features import RBF, Fourier, Identity, Tiles, resolve, restore
from streamtd.features.scaling import deviation

CAR = box([-1.2, -0.07], [0.6, 0.07], names=["position", "velocity"])


@pytest.mark.parametrize(
    ("features", "spec"),
    [
        (" RBF: 2, 4 + fourier:3 ", "rbf:2,4+fourier:3"),
        (RBF(np.array([2, 4])) + Fourier(3) + "noise:5", "rbf:2,4+fourier:3+noise:5"),
        ("identity" + Tiles(4, tilings=2, hash=64), "identity+tiles:4:tilings=2:hash=64"),
        (["poly:2", Identity()], "poly:2+identity"),
        (RBF(3, [-1, 0], 1e20, 0.5, over="each"), "rbf:3:low=-1,0:high=1e20:width=0.5:each"),
        ("rbf:3:high=1e+3+poly:1", "rbf:3:high=1000+poly:1"),
        ("rbf:3@1+identity@position", "rbf:3@velocity+identity@position"),
    ],
)
def test_specs_are_canonical_and_read_back(features, spec):
    dictionary = resolve(features, CAR)
    assert dictionary.spec == spec
    assert resolve(spec, CAR).state() == dictionary.state()


def test_awkward_column_names_are_written_as_numbers():
    space = unit_box(3, names=["a+b", "7", "ok"])
    assert resolve(RBF(2, columns=["7", "a+b", "ok"]), space).spec == "rbf:2@1,0,ok"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "use one of"),
        ("rbf:2+", "use one of"),
        ("tile:4", "did you mean tiles"),
        ("rbf", "needs its levels"),
        ("rbf:0", "at least 1"),
        ("rbf:2.5", "whole number"),
        ("rbf:2,x", "not a number"),
        ("rbf:2:3", "not a setting"),
        ("rbf:2:sigma=1", "width="),
        ("rbf:2:pairs:each", "repeats"),
        ("rbf:2:width=0", "positive"),
        ("rbf:2:low=0,0,0", "one for each column"),
        ("rbf:2:low=1:high=0", "below high"),
        ("rbf:2:high=1e999", "finite"),
        ("rbf:2@speed", "position, velocity"),
        ("rbf:2@2", "from 0 to 1"),
        ("rbf:2@0,position", "only once"),
        ("rbf:2:pairs@0", "no pair"),
        ("fourier:2,3", "whole number"),
        ("poly:2:pairs", "not a setting"),
        ("identity:3", "not a setting"),
        ("tiles:4:hash=3", "try hash="),
        ("onehot", "position holds fractions"),
        (RBF, "an instance"),
        (3, "must be a spec"),
    ],
)
def test_a_bad_spec_names_the_fix(spec, message):
    with pytest.raises(ValueError, match=message):
        resolve(spec, CAR)


@pytest.mark.parametrize(
    ("spec", "dim", "message"),
    [
        ("rbf:32", 17, f"k = {32**17:,} .* try rbf:32:pairs \\(k = 139,264\\)"),
        ("rbf:4,1000000", 2, "try rbf:4 "),
        ("identity+tiles:9", 40, "try tiles:9:pairs .* in place of tiles:9"),
        ("rbf:10", 20_000, "k = 1.0e20000"),
        ("poly:40", 30, "try identity"),
        ("noise:1000000000000000", 2, "try rbf"),
    ],
)
def test_a_dictionary_that_cannot_fit_is_refused(spec, dim, message):
    with pytest.raises(TooLargeError, match=message) as caught:
        resolve(spec, unit_box(dim))
    assert isinstance(caught.value, ValueError)


def test_actions_count_towards_the_size():
    with pytest.raises(TooLargeError, match="with 1000000000 actions"):
        resolve("rbf:100", CAR, actions=10**9)


@pytest.mark.parametrize(
    ("space", "start"),
    [
        (box([0], [499], integer=True), "onehot"),
        (box([4, 1, 0], [21, 10, 1], integer=True), "onehot"),
        (box([0, 0], [10**6, 10**6], integer=True), "rbf"),
        (CAR, "rbf"),
        (unit_box(39), "identity+"),
        (unit_box(3, sparse=True), "identity"),
        (unit_box(5000), "identity"),
    ],
)
def test_the_default_suits_the_states(space, start):
    assert resolve(None, space).spec.startswith(start)


def test_defaults_stay_small_in_every_dimension():
    assert max(resolve(None, unit_box(dim)).size for dim in range(1, 130)) < 20_000


def test_sparse_and_dense_tables_give_one_layout():
    x = np.array([[0, 2.0], [3, 0], [1, -1]])
    assert resolve("onehot", csr_array(x)).state() == resolve("onehot", x).state()


@pytest.mark.parametrize(
    ("spec", "index", "name"),
    [
        ("rbf:1,3", 0, "rbf1(position=-0.3, velocity=0)"),
        ("rbf:1,3", 3, "rbf3(position=-1.2, velocity=0.07)"),
        ("rbf:3:each", 4, "rbf3(velocity=0)"),
        ("tiles:2:tilings=2@0", 4, "tile2.1(position=-0.75..0.15)"),
        ("tiles:2:hash=80", 13, "tile2.1(bucket 3)"),
        ("fourier:3", 6, "cos(position + 2*velocity)"),
        ("poly:3", 7, "poly(position^2*velocity)"),
        ("poly:1+noise:4", 5, "noise2"),
        ("identity@1", 0, "velocity"),
    ],
)
def test_names(spec, index, name):
    assert resolve(spec, CAR).name(index) == name


def test_onehot_names():
    assert resolve("onehot", box([1, -1], [3, 0], integer=True)).name(4) == "x0=3, x1=-1"


def test_a_given_box_replaces_the_datas():
    x = np.random.default_rng(0).random((30, 2))
    assert_operations(resolve(RBF([3], -1, [1, 3]), CAR), x, oracle.rbf((x + 1) / [2, 4], [3]))


def test_states_of_another_width_are_refused():
    dictionary = resolve("rbf:3", CAR)
    with pytest.raises(DataError, match="2 columns"):
        dictionary.columns(np.zeros((1, 3)))
    with pytest.raises(DataError, match="2 columns"):
        resolve(dictionary, unit_box(3))


def test_each_part_of_a_sum_scales_itself():
    x = np.random.default_rng(0).random((500, 1)) ** 4 / 2
    dictionary = resolve("identity+rbf:2,90+fourier:2", unit_box(1))
    phi = np.hstack([x, oracle.rbf(x, [2, 90]), oracle.fourier(x, 2)])
    spread = phi.std(axis=0)
    expected = [spread[0], *np.maximum(spread[1:93], spread[1:93].max() / 10), 1, *spread[94:]]
    moments = phi.mean(axis=0), (phi**2).mean(axis=0)
    assert_close(dictionary.scales(*moments, stored_only=False), expected, 1e-12)
    assert_close(dictionary.scales(*moments, stored_only=True), [spread[0]] + [1] * 95, 1e-12)


def test_local_features_of_a_single_state_are_left_unscaled():
    mean = np.array([0.0, 1e-3, 1.0])
    assert resolve("rbf:3", unit_box(1)).scales(mean, mean**2, False).tolist() == [1, 1, 1]


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e9])
def test_a_constant_column_is_judged_in_its_own_units(unit):
    x = unit * np.column_stack([np.full(1000, 0.1), np.zeros(1000), np.arange(1000) % 2])
    scales = deviation(x.mean(axis=0), (x**2).mean(axis=0))
    assert scales.tolist() == [1, 1, pytest.approx(unit / 2, rel=1e-12, abs=0)]


def test_a_sum_shifts_its_stored_columns():
    x = np.random.default_rng(0).random((20, 2)) + np.array([1e6, -0.5])
    dictionary = resolve("rbf:2+identity+identity@0", x)
    moved, shift = dictionary.shifted()
    assert np.flatnonzero(shift).tolist() == [4, 6]
    assert_operations(moved, x, dictionary.columns(x) - shift)
    assert dictionary.magnitude > 1e6 and moved.magnitude == 1
    assert resolve("rbf:2+poly:2", x).shifted()[1] is None


def test_the_first_saved_format_stays_readable():
    frame = {"dim": 2, "columns": [1], "names": ["v"], "low": [0.0], "high": [2.0]}
    bounds = {"low": None, "high": None, "columns": [1]}
    saved = {
        "rbf": {"levels": [3], "width": 0.5, "over": "all", **bounds},
        "tiles": {"levels": [2], "tilings": 2, "hash": 9, "over": "all", **bounds},
        "onehot": {"over": "all", **bounds},
        "fourier": {"order": 2, "over": "all", **bounds},
        "poly": {"degree": 2, **bounds},
        "rff": {"count": 2, "scale": None, "seed": 1, **bounds},
        "noise": {"count": 2, "seed": 1, "columns": [1]},
        "stored": {"columns": [1]},
    }
    parts = [{"kind": kind, "settings": values, "frame": frame} for kind, values in saved.items()]
    x = np.array([[9, 1.0], [9, 0.3]])
    v, u = x[:, 1:], x[:, 1:] / 2
    phi = [oracle.rbf(u, [3], 0.5), oracle.hashed_tiles(u, 2, 2, 9), oracle.onehot(v, [0], [2])]
    phi += [oracle.fourier(u, 2), oracle.polynomial(u, 2), oracle.random_fourier(u, 2, 0.2, 1)]
    phi += [oracle.noise(v, 2, 1), v]
    assert_close(restore({"kind": "sum", "parts": parts}).columns(x), np.hstack(phi), 1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "os.system"}, "upgrade streamtd"),
        ({"settings": {"levels": [0]}}, "damaged"),
        ({"frame": {"dim": 2, "columns": [0, 1], "names": [], "low": [], "high": []}}, "damaged"),
    ],
)
def test_a_damaged_state_is_a_data_error(change, message):
    with pytest.raises(DataError, match=message):
        restore(resolve("rbf:2", CAR).state() | change)

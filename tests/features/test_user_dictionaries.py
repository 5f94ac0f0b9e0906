"""A user's function or object as a dictionary, and the helper that checks one."""

import json
import pickle

import dictionary_oracles as oracle
import numpy as np
import pytest
from dictionary_checks import assert_close, assert_operations, unit_box
from scipy.sparse import csr_array

from streamtd.errors import DataError
from streamtd.features import RBF, Function, check_dictionary, resolve, restore

STATES = np.random.default_rng(0).random((400, 2))


def ramps(states):
    return np.maximum(states[:, :1] + states[:, 1:] - np.linspace(0, 2, 900), 0)


class Ramps:
    size = 900

    def columns(self, states, index):
        return ramps(states)[:, index]

    def adjoint(self, states, v):
        return v @ ramps(states)

    def moments(self, states):
        return ramps(states).sum(axis=0), (ramps(states) ** 2).sum(axis=0)


both_forms = pytest.mark.parametrize("own", [ramps, Ramps()], ids=["function", "object"])


@both_forms
@pytest.mark.parametrize("layout", [np.array, csr_array])
def test_operations_alone_and_in_a_sum(own, layout):
    assert_operations(resolve(own, STATES), layout(STATES), ramps(STATES))
    phi = np.hstack([oracle.rbf(STATES, [2]), ramps(STATES), oracle.rbf(STATES, [3])])
    dictionary = resolve(RBF(2) + own + RBF(3), unit_box(2))
    assert_operations(pickle.loads(pickle.dumps(dictionary)), layout(STATES), phi)


@both_forms
def test_code_is_saved_by_name_and_passed_again(own):
    dictionary = resolve(own + RBF(2), STATES)
    state = json.loads(json.dumps(dictionary.state()))
    with pytest.raises(DataError, match=r"load_model\(path, features=[rR]amps\)"):
        restore(state)
    for features in own, own + RBF(2), dictionary:
        assert_close(restore(state, features).columns(STATES), dictionary.columns(STATES), 0)


def test_another_dictionary_in_its_place_is_refused():
    state = resolve(np.sin, STATES).state()
    with pytest.raises(DataError, match="fitted with"):
        restore(state, Ramps())
    with pytest.raises(DataError, match="shape"):
        restore(state, ramps).columns(STATES)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, 0], "one row a state"),
        (lambda x: x.T, "one row a state"),
        (lambda x: x[:, :0], "no features"),
        (lambda x: None, "real numbers"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: np.ones((len(x), len(x))), "must return"),
        (lambda x: np.where(x > [2, 0.9], np.nan, x), "nan in column 1"),
        (lambda x: np.where(x > 0.9, np.inf, x), "inf in column"),
    ],
)
def test_bad_results_are_data_errors(function, message):
    with pytest.raises(DataError, match=message):
        resolve(function, STATES).columns(STATES)


def test_a_function_may_be_undefined_off_the_data():
    states = np.array([[0, 1.0], [1, 0], [0, 0]], order="F")
    dictionary = resolve(lambda x: 1 / x.sum(axis=1, keepdims=True), states[:2])
    out = np.zeros((1, 1))
    dictionary.add_adjoint(states, np.array([[2, 3, 0.0]]), out)
    assert out[0, 0] == 5


def test_a_function_may_change_its_argument():
    states = STATES.copy("F")
    assert_close(resolve(lambda x: np.square(x, out=x), states).columns(states), STATES**2, 0)
    assert np.array_equal(states, STATES)


def test_names_and_magnitude():
    dictionary = resolve(Function(lambda x: 1e9 * x, names=["a", "b"]), unit_box(2))
    assert (dictionary.name(1), dictionary.magnitude) == ("b", 1e9)
    assert resolve(ramps, STATES).name(3) == "ramps[3]"
    with pytest.raises(ValueError, match="2 features but 1 names"):
        resolve(Function(np.sin, names=["a"]), STATES)


def test_an_incomplete_object_is_told_what_it_lacks():
    with pytest.raises(ValueError, match="lacks adjoint, moments"):
        resolve(type("Half", (), {"size": 1, "columns": None})(), STATES)


@pytest.mark.parametrize(
    ("member", "wrong", "message"),
    [
        ("adjoint", lambda self, x, v: np.abs(v) @ ramps(x), "the adjoint"),
        ("moments", lambda self, x: (np.zeros(900), (ramps(x) ** 2).sum(axis=0)), "first moment"),
        ("moments", lambda self, x: (ramps(x).sum(axis=0),) * 2, "second moment"),
        ("columns", lambda self, x, index: ramps(x)[:, : len(index)], "its columns give"),
    ],
)
def test_the_check_finds_each_wrong_operation(member, wrong, message):
    check_dictionary(RBF([3, 40]) + Ramps() + ramps, STATES)
    with pytest.raises(DataError, match=message):
        check_dictionary(RBF(2) + type("Wrong", (Ramps,), {member: wrong})(), STATES)


def test_the_check_finds_a_function_that_mixes_rows():
    with pytest.raises(DataError, match="its columns give"):
        check_dictionary(lambda x: x - x.mean(axis=0), STATES)

"""Models and paths as users hold them, checkpoints, and the refusals of `solve`."""

import numpy as np
import pytest
from oracle import random_log
from scipy.sparse import csr_array

import streamtd as st

LOG = random_log(0, 200, 4, actions=3)


@pytest.mark.parametrize("target", ["v", "q"])
@pytest.mark.parametrize("features", ["identity", "rbf:2,3"])
def test_a_saved_model_and_its_path_come_back_whole(tmp_path, features, target):
    model = st.solve(LOG, features, gamma=0.9, beta_ratio=0.1, method="lars", target=target)
    model.save(tmp_path / "model.h5")
    loaded, beta = st.load_model(tmp_path / "model.h5"), 0.3 * model.beta_max
    assert repr(loaded) == repr(model) and loaded.largest() == model.largest()
    for a, b in [(loaded, model), (loaded.path.at(beta), model.path.at(beta))]:
        np.testing.assert_array_equal(a.predict(LOG["states"]), b.predict(LOG["states"]))


@pytest.mark.parametrize("k", [4, 300])
def test_predictions_are_the_weights_times_the_states(k):
    log = random_log(0, 200, k, actions=3)
    log |= {key: log[key] + 20 for key in ("states", "next_states")}
    model = st.solve(log, "identity", gamma=0.9, beta_ratio=0.3, target="q")
    states = np.random.default_rng(0).normal(20, 1, (40_000, k))
    expected = states @ model.weights.T + model.intercept
    np.testing.assert_allclose(model.predict(states), expected, atol=1e-10)
    np.testing.assert_allclose(model.predict(csr_array(states[:9])), expected[:9], atol=1e-10)
    np.testing.assert_allclose(model.predict(states[0]), expected[0], atol=1e-10)
    assert model.predict(states[:0]).shape == (0, 3)
    assert (model.act(states) == expected.argmax(axis=1)).all()
    assert (model.act(states, mask=[False, True, True]) == 1 + expected[:, 1:].argmax(axis=1)).all()
    column = model.support[0] % k
    states[35_000, column] = np.nan
    with pytest.raises(st.DataError, match=f"NaN at row 35000, column {column}"):
        model.predict(states)


def test_misused_models_say_what_is_wrong():
    q, v = (st.solve(LOG, "identity", gamma=0.9, beta=0.1, target=target) for target in "qv")
    with pytest.raises(st.DataError, match="takes 4 columns"):
        v.predict(np.ones((2, 3)))
    with pytest.raises(ValueError, match="state values only"):
        v.act(LOG["states"])
    with pytest.raises(ValueError, match="no action at row 1"):
        q.act(LOG["states"][:2], mask=[[1, 0, 0], [0, 0, 0]])


def test_an_action_with_no_weight_is_never_chosen():
    log = LOG | {"sample_weights": LOG["actions"] != 0, "rewards": LOG["rewards"] - 50}
    model = st.control(log, "identity", gamma=0.9, beta_ratio=0.1)
    assert model.actions.tolist() == [1, 2]
    assert set(model.act(LOG["states"])) == {1, 2}


def test_a_path_is_zero_above_beta_max_and_ends_where_it_was_asked_to():
    path = st.lars_path(LOG, "identity", gamma=0.9, beta_ratio=0.2)
    assert not path.at(2 * path.betas[0]).weights.any()
    direct = st.solve(LOG, "identity", gamma=0.9, beta_ratio=0.5)
    np.testing.assert_allclose(
        path.at(direct.beta).predict(LOG["states"]), direct.predict(LOG["states"])
    )
    with pytest.raises(ValueError, match="the path ends at"):
        path.at(0.19 * path.betas[0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"gamma": 1.01}, ValueError, r"gamma is 1.01; give a number in \[0, 1\]"),
        ({"gamma": np.nan}, ValueError, "gamma is nan"),
        ({"beta": -1}, ValueError, "beta is -1"),
        ({"l2": np.inf}, ValueError, "l2 is inf"),
        ({"beta_ratio": 0.1}, ValueError, "both beta and beta_ratio"),
        ({"method": "sgd"}, ValueError, "lctd, lars, lstd, omp"),
        ({"method": "lstd"}, ValueError, "no L1 penalty"),
        ({"memory": "lots"}, ValueError, "not a size"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"gamma": 1}, st.DataError, "no terminated step"),
        ({"target": "q"}, st.DataError, 'continuous actions.*target="v"'),
    ],
)
def test_bad_arguments(options, error, message):
    log = random_log(0, ends=0) | {"actions": np.linspace(0, 1, 60)}
    with pytest.raises(error, match=message):
        st.solve(log, "identity", **{"gamma": 0.9, "beta": 0.1} | options)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda states: np.full(len(states), 9), "never takes"),
        (lambda states: np.ones((len(states), 3)), "sum to 1"),
        (lambda states: states, "returned the shape"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(st.DataError, match=message):
        st.solve(LOG, "identity", gamma=0.9, beta=0.1, policy=policy)


def test_what_cannot_fit_is_refused_before_it_is_allocated(monkeypatch):
    with pytest.raises(st.StreamTDError, match=r"LSTD on 1,048,576 features would need [\d.]+ TB"):
        st.solve(LOG, "rbf:32", gamma=0.9, method="lstd")
    monkeypatch.setattr("streamtd.system.memory.available", lambda: 60e6)
    with pytest.raises(st.StreamTDError, match=r"working set of .* would need"):
        st.solve(random_log(0, 3000, 2000), "identity", gamma=0, beta_ratio=1e-4)


def interrupt_at(passes):
    def progress(state):
        if state.passes >= passes:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("method", ["lctd", "lars", "omp"])
def test_an_interrupted_solve_resumes_to_the_same_answer(tmp_path, method):
    log, path = random_log(0, 400, 2000), tmp_path / "checkpoint.h5"
    options = {"gamma": 0.5, "beta_ratio": 0.06, "method": method, "checkpoint": path}
    whole = st.solve(log, "identity", **options)
    assert not path.exists()
    with pytest.raises(KeyboardInterrupt):
        st.solve(log, "identity", progress=interrupt_at(whole.passes), **options)
    for data, change in [(log, {"gamma": 0.6}), (log | {"rewards": log["rewards"] + 1}, {})]:
        with pytest.raises(st.DataError, match="other data or settings"):
            st.solve(data, "identity", **options | change)
    resumed = st.solve(log, "identity", threads=1, **options)
    np.testing.assert_allclose(resumed.weights, whole.weights, atol=1e-12)
    assert resumed.passes <= 2 < whole.passes
    assert not path.exists()

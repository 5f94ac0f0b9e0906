"""`control` with a block of features that all actions share."""

from dataclasses import replace

import numpy as np
import pytest
from control_cases import GAMMA, assert_same, greedy_violation, points, small_log
from oracle import Dense, greedy_chances
from reproduction.domains import (
    CAR,
    car_logs,
    chain_logs,
    chain_problem,
    chain_value,
    drive,
    logged,
)
from scipy.sparse import csr_array

import streamtd as st

FIXED = {"gamma": GAMMA, "beta_ratio": 0.03, "l2": 0.01, "shared": True}


@pytest.mark.parametrize("actions", [2, 3, 5])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"trace": 0.6}, {"method": "lspi", "solver": "lars"}, {"method": "larq"}],
    ids=str,
)
def test_points_are_fixed_points_of_the_problem_with_shared_features(actions, keywords):
    log = small_log(actions=actions, k=6, m=200, weighted=True)
    model = st.control(log, "identity", **FIXED, **keywords)
    converged = [point for point in points(model)[1:] if point.converged]
    assert converged and max(greedy_violation(log, point) for point in converged) < 1e-8
    assert greedy_violation(log, replace(converged[-1], shared=False)) > 1e-3


@pytest.mark.parametrize("spec", ["rbf:2,64", "tiles:4", "fourier:2+noise:5"])
def test_dense_and_sparse_panels_agree_with_the_oracle(spec):
    log = small_log(m=150, k=1)
    model = st.control(log, spec, standardize=False, **FIXED | {"l2": 0.05})
    chances = greedy_chances(model, log["next_states"])
    dense = Dense(log, GAMMA, features=model.dictionary.columns, standardize=False, chances=chances)
    assert dense.shared_violation(model, model.beta_max) == pytest.approx(
        model.greedy_violation, abs=1e-8
    )


def test_a_grid_beside_stored_columns_is_divided_by_its_largest_deviation():
    log = small_log(m=200, k=2)
    model = st.control(log, "identity+rbf:3", **FIXED)
    deviations = model.dictionary.columns(log["states"]).std(axis=0)
    deviations[2:] = deviations[2:].max()
    dense = Dense(
        log,
        GAMMA,
        features=lambda states: model.dictionary.columns(states) / deviations,
        standardize=False,
        chances=greedy_chances(model, log["next_states"]),
    )
    scaled = replace(model, coefficients=model.coefficients * deviations[model.support % 11])
    assert model.weights[:, 2:].any() and dense.shared_violation(scaled, model.beta_max) < 1e-8


def test_noise_features_do_not_hide_the_chains_best_policy():
    features, logs = chain_problem(1000)["features"], chain_logs(0, 8, 1000)
    models = (st.control(log, features, gamma=0.9, diagnostics=False) for log in logs)
    assert np.mean([chain_value(model) for model in models]) > 0.99 * chain_value()


def test_the_answer_does_not_depend_on_storage_memory_or_threads():
    log = small_log(m=2400, k=6)
    sparse = log | {key: csr_array(log[key]) for key in ("states", "next_states")}
    whole = st.control(log, "identity", threads=1, **FIXED)
    assert_same(st.control(sparse, "identity", threads=3, memory="1MB", **FIXED), whole)


@pytest.mark.parametrize(
    "keywords",
    [
        {"beta": 0.1},
        {"beta_ratio": 0.1},
        {"betas": [0.1]},
        {"l2": 0.01},
        {"max_active": 5},
        {"standardize": True},
        {"intercept": False},
        {"method": "larq"},
        {"shared": False},
    ],
    ids=str,
)
def test_a_stated_penalty_refers_to_the_actions_own_features(keywords):
    assert not st.control(small_log(m=60), "identity", gamma=GAMMA, **keywords).shared


def test_the_default_is_shared_and_can_be_saved_solved_again_and_evaluated(tmp_path):
    log = small_log(m=300, k=8)
    st.control(log, "identity", gamma=GAMMA).save(tmp_path / "model.h5")
    model = st.load_model(tmp_path / "model.h5")
    assert model.shared and model.converged and greedy_violation(log, model) < 1e-8
    again = st.control(log, "identity", gamma=GAMMA, beta=model.beta, l2=model.l2, shared=True)
    assert_same(again, model)
    for name, value in st.evaluate(model, log)["estimate"].items():
        assert value == pytest.approx(model.estimate[name])


def test_the_estimate_is_lstd_on_the_shared_and_own_features():
    """Only column 0 pays one action more than another, so the others have one weight each."""
    log = small_log(m=3000, k=3, ends=0) | {"episodes": np.arange(3000) // 10}
    log["truncated"] = np.arange(3000) % 10 == 9
    log["rewards"] += 2 * log["states"][:, 0] * (log["actions"] - 1)
    model = st.control(log, "identity", diagnostics=True, **FIXED)
    assert np.ptp(model.weights, axis=0).astype(bool).tolist() == [True, False, False]

    def features(states, chances):
        return np.c_[chances * states[:, :1], states[:, 1:], chances]

    here = features(log["states"], np.eye(3)[log["actions"]])
    there, first = (
        features(states, greedy_chances(model, states))
        for states in (log["next_states"], log["states"][::10])
    )
    w = np.linalg.solve(here.T @ (here - GAMMA * there), here.T @ log["rewards"])
    assert model.estimate["value"] == pytest.approx(first.mean(axis=0) @ w)


def test_an_action_with_no_weight_gets_no_share():
    log = small_log(m=300)
    taken = log["actions"] != 1
    model = st.control(log | {"sample_weights": 1.0 * taken}, "identity", **FIXED)
    assert model.actions.tolist() == [0, 2]
    assert_same(model, st.control({key: log[key][taken] for key in log}, "identity", **FIXED))


def test_on_discrete_states_untried_actions_do_not_trap_the_policy():
    for seed in range(4):
        model = st.control(logged("CliffWalking-v1", 30, 500, seed), gamma=0.99, diagnostics=False)
        assert st.simulate("CliffWalking-v1", model, episodes=1, max_steps=20).terminated.all()


def test_one_action_has_nothing_to_share():
    assert not st.control(small_log(actions=1), "identity", gamma=GAMMA).shared


def test_a_checkpoint_is_refused_when_sharing_or_the_release_changes(tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.passes > 3:
            raise KeyboardInterrupt

    keywords = {"gamma": GAMMA, "checkpoint": tmp_path / "run.checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        st.control(small_log(), "identity", progress=interrupt, **keywords)
    with pytest.raises(st.DataError, match="shared changed"):
        st.control(small_log(), "identity", shared=False, **keywords)
    monkeypatch.setattr("streamtd.learning.fingerprints.__version__", "another")
    with pytest.raises(st.DataError, match="release of streamtd changed"):
        st.control(small_log(), "identity", **keywords)


def test_500_samples_teach_the_car_to_reach_the_goal():
    models = (st.control(log, **CAR) for log in car_logs(0, 20))
    assert sum(drive(model).terminated.mean() > 0.5 for model in models) >= 18

"""LSPI, LC-MPI and LARQ at a given beta, against the dense oracle."""

import numpy as np
import pytest
from control_cases import (
    GAMMA,
    assert_same,
    greedy_oracle,
    greedy_violation,
    points,
    small_log,
    tabular_log,
    value_iteration,
)
from oracle import Dense, greedy_chances

import streamtd as st


def control(log, **keywords):
    return st.control(log, "identity", **{"gamma": GAMMA, "beta_ratio": 0.05} | keywords)


def cycling_log():
    """So few rows that, at gamma = 0.95, policies chase each other in a cycle."""
    return small_log(27, m=12, k=2, actions=2)


@pytest.mark.parametrize("seed", range(4))
def test_larq_and_lcmpi_reach_the_same_greedy_fixed_points(seed):
    log = small_log(seed)
    exact, grid = control(log, method="larq"), control(log)
    assert exact.beta == pytest.approx(0.05 * exact.beta_max)
    assert len(exact.path) > len(exact.support) > 0
    for point in points(exact):
        assert greedy_violation(log, point) < 1e-8
    for point in points(grid):
        assert point.converged and greedy_violation(log, point) < 1e-8
        assert_same(point, exact.path.at(point.beta))


def test_a_converged_point_is_the_only_fixed_point_of_its_policy():
    log = small_log(k=3, actions=2)
    model = control(log)
    (only,) = greedy_oracle(log, model).fixed_points(model.beta, model.l2)
    np.testing.assert_allclose(model.weights.ravel(), only, atol=1e-8)


def test_a_stuck_larq_returns_its_certified_part():
    log = cycling_log()
    model = control(log, method="larq", gamma=0.95, beta_ratio=0.001, l2=0)
    assert 0.001 * model.beta_max < model.beta < model.beta_max
    assert any("stuck" in note for note in model.notes)
    for point in [model, *points(model)]:
        assert greedy_violation(log, point) < 1e-8


def test_a_cycle_ends_early_and_is_not_called_converged():
    log = cycling_log()
    model = control(log, method="lspi", gamma=0.95, beta_ratio=0.01, l2=0, max_iterations=100)
    turns = model.tables["iterations"]["greedy_violation"]
    assert len(turns) < 10 and not model.converged and model.violation <= 1e-8
    assert model.greedy_violation == pytest.approx(turns.min())
    assert model.greedy_violation == pytest.approx(greedy_violation(log, model))


def test_a_larger_ridge_ends_a_cycle_unless_the_ridge_is_given():
    log, keywords = cycling_log(), {"method": "lspi", "gamma": 0.95, "beta_ratio": 0.01}
    model = control(log, **keywords)
    first = model.path.l2[0]
    assert model.converged and model.l2 > first and "l2 was raised" in model.notes[0]
    assert greedy_violation(log, model) < 1e-8
    held = control(log, l2=first, **keywords)
    assert held.l2 == first and not held.converged


def test_one_iteration_evaluates_the_first_policy_and_says_so():
    log = small_log()
    model = control(log, method="lspi", max_iterations=1)
    first = Dense(log, GAMMA, chances=greedy_chances(model.path.point(0), log["next_states"]))
    assert first.beta_max == pytest.approx(model.beta_max)
    assert first.violation(model) < 1e-8 and not model.converged
    assert model.greedy_violation == pytest.approx(greedy_violation(log, model))


@pytest.mark.parametrize("solver", ["lctd", "lars"])
def test_lspi_agrees_with_lcmpi(solver):
    log = small_log(1)
    assert_same(control(log, method="lspi", solver=solver), control(log))


@pytest.mark.parametrize(
    "keywords",
    [{"solver": "omp"}, {"solver": "lstd", "beta_ratio": None}, {"refit": True}],
    ids=["omp", "lstd", "refit"],
)
def test_lspi_over_unpenalised_solvers(keywords):
    log = small_log(2)
    model = control(log, method="lspi", **keywords)
    assert model.converged and len(model.support) > 3
    assert greedy_oracle(log, model).support_residual(model) < 1e-8


def test_traces_are_cut_at_non_greedy_actions():
    log = small_log(3)
    model = control(log, trace=0.8, memory="1MB")
    assert model.converged and greedy_violation(log, model) < 1e-8
    assert np.abs(model.weights - control(log).weights).max() > 1e-3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["lcmpi", "lspi", "larq"])
def test_a_tabular_mdp_gets_the_policy_of_value_iteration(method, seed):
    rng = np.random.default_rng(seed)
    successors, rewards = rng.integers(8, size=(8, 3, 4)), rng.normal(size=(8, 3))
    log, states = tabular_log(successors, rewards), np.arange(8)[:, None]
    model = st.control(log, "onehot", gamma=0.9, method=method, beta_ratio=1e-6, l2=1e-9)
    q = value_iteration(successors, rewards, 0.9)
    np.testing.assert_array_equal(model.act(states), q.argmax(axis=1))
    np.testing.assert_allclose(model.predict(states), q, atol=1e-3)


def test_slow_but_steady_improvement_does_not_raise_the_ridge():
    """In a corridor, each policy turns one more state towards the far end."""
    states = np.arange(14)
    successors = np.c_[np.maximum(states - 1, 0), states + 1][:, :, None]
    log = tabular_log(successors, 1.0 * (successors[:, :, 0] == 14), terminal=14)
    model = st.control(log, "onehot", gamma=0.9, method="lspi", beta_ratio=1e-4, intercept=False)
    assert len(model.tables["iterations"]["l2"]) > 10 and model.l2 == model.path.l2[0]
    assert model.converged and model.act(states[:, None]).all()


@pytest.mark.parametrize("labels", [["east", "north", "wést"], [-7, 3, 10**12]])
def test_actions_keep_their_labels(labels):
    log, labels = small_log(), np.array(labels)
    model, plain = control(log | {"actions": labels[log["actions"]]}), control(log)
    assert_same(model, plain)
    np.testing.assert_array_equal(model.act(log["states"]), labels[plain.act(log["states"])])


def test_an_action_with_no_weight_is_never_chosen():
    log = small_log()
    log["rewards"] -= 50
    model = control(log | {"sample_weights": 1.0 * (log["actions"] != 1)})
    assert set(model.act(log["states"])) == {0, 2}


def test_continuous_actions_are_refused():
    log = small_log() | {"actions": np.random.default_rng(0).normal(size=(120, 2))}
    with pytest.raises(st.DataError, match=r'continuous actions.*target="v"'):
        control(log)


def test_sample_weights_count_as_repeats():
    log, repeats = small_log(), np.random.default_rng(0).integers(1, 4, 120)
    weighted = log | {"sample_weights": 1.0 * repeats}
    model = control(weighted)
    assert greedy_violation(weighted, model) < 1e-8
    assert_same(model, control({key: np.repeat(x, repeats, axis=0) for key, x in log.items()}))


def test_a_warm_start_at_the_answer_needs_one_policy():
    log = small_log()
    cold = control(log, method="lspi")
    warm = control(log, method="lspi", warm_start=cold)
    assert_same(warm, cold)
    assert len(warm.tables["iterations"]["beta"]) == 1 < len(cold.tables["iterations"]["beta"])


@pytest.mark.parametrize("method", ["lcmpi", "lspi", "larq"])
def test_max_active_stops_above_the_beta_asked_for(method):
    log = small_log()
    model = control(log, method=method, max_active=3)
    assert 0 < len(model.support) <= 3 and model.beta > 0.05 * model.beta_max
    assert model.greedy_violation == pytest.approx(greedy_violation(log, model), abs=1e-8)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "sarsa"}, "give one of lcmpi"),
        ({"solver": "lars"}, "needs method='lspi'"),
        ({"method": "larq", "trace": 0.5}, "LARQ has no path"),
        ({"method": "lspi", "solver": "lstd"}, "LSTD has no L1 penalty"),
        ({"betas": []}, "one or more numbers"),
        ({"betas": [0.1, -1]}, "a value in betas"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"env": "chain"}, "beta is fixed"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(ValueError, match=message):
        control(small_log(), **keywords)

"""`control` without beta: from the log, and by rollouts."""

from pathlib import Path

import numpy as np
import pytest
from control_cases import GAMMA, assert_same, greedy_violation, points, small_log
from oracle import Dense, greedy_chances

import streamtd as st

CHAIN = np.arange(1, 21)[:, None]
METHODS = {
    "lcmpi": {},
    "larq": {"method": "larq"},
    "lars": {"method": "lspi", "solver": "lars"},
    "omp": {"method": "lspi", "solver": "omp"},
    "refit": {"refit": True},
    "trace": {"trace": 0.5},
}


def random_episodes(folder, env, episodes, max_steps=None):
    st.simulate(env, episodes=episodes, max_steps=max_steps, output=folder / "log.h5")
    return folder / "log.h5"


@pytest.fixture(scope="module")
def chain_log(tmp_path_factory):
    return random_episodes(tmp_path_factory.mktemp("chain"), "chain", 200, 10)


@pytest.mark.parametrize("keywords", METHODS.values(), ids=METHODS)
def test_every_method_heads_for_the_chains_nearer_end(chain_log, keywords):
    model = st.control(chain_log, "rbf:5", gamma=0.9, diagnostics=False, **keywords)
    actions, table = model.act(CHAIN), model.tables["selection"]
    assert not actions[:8].any() and actions[-8:].all()
    assert model.beta in table["beta"] and set(table["beta"]) <= set(model.path.betas)
    assert len({len(column) for column in table.values()}) == 1


def test_the_score_is_the_out_of_fold_bellman_error():
    """With beta = 0 each fold's fit is a linear solve, which the oracle can repeat."""
    log = small_log(m=200, weighted=True) | {"episodes": np.arange(200) // 5}
    log["terminated"], log["truncated"] = np.arange(200) % 10 == 4, np.arange(200) % 10 == 9
    model = st.control(log, "identity", gamma=GAMMA, betas=[0.0], l2=0, standardize=False)
    fit, weights = model.path.point(1), log["sample_weights"]
    chances, rows = greedy_chances(fit, log["next_states"]), np.arange(200)

    def squares(q):
        ahead = q(log["next_states"]).max(axis=1) * ~log["terminated"]
        return (log["rewards"] + GAMMA * ahead - q(log["states"])[rows, log["actions"]]) ** 2

    held_out = np.zeros(200)
    for fold in range(5):
        out = log["episodes"] % 5 == fold
        rest = log | {"sample_weights": weights * ~out}
        dense = Dense(rest, GAMMA, standardize=False, chances=chances)
        w = np.linalg.solve(dense.A, dense.b)
        held_out[out] = squares(lambda s, w=w: s @ w[:12].reshape(3, 4).T + w[12:])[out]
    table = model.tables["selection"]
    assert table["score"][1] == pytest.approx(np.average(held_out, weights=weights))
    assert table["training"][1] == pytest.approx(np.average(squares(fit.predict), weights=weights))


def test_noise_features_end_the_search():
    log = small_log(m=400, k=300, actions=2)
    model = st.control(log, "identity", gamma=GAMMA, diagnostics=False)
    table = model.tables["selection"]
    assert len(table["beta"]) < 7 and model.beta > table["beta"][-1]
    assert model.weights[0, 1:3].all() and model.weights[1, :3].all()
    assert len(model.support) < table["active"][-1]


def test_random_transitions_do_not_favour_a_flat_q_function(tmp_path):
    model = st.control(random_episodes(tmp_path, "FrozenLake-v1", 1000), gamma=0.99)
    table = model.tables["selection"]
    flat = model.path.at(table["beta"][table["score"].argmin()])
    chosen, lowest = (st.simulate("FrozenLake-v1", m, episodes=50) for m in (model, flat))
    assert chosen.returns.mean() > lowest.returns.mean() + 0.2


def test_the_bundled_log_teaches_the_car_to_reach_the_goal(tmp_path):
    store = st.ingest([Path(__file__).parents[2] / "data/mountain_car.csv"], tmp_path / "car.h5")
    model = st.control(store, "rbf:2,4,8", gamma=0.99)
    assert st.simulate("MountainCar-v0", model).terminated.all()
    assert model.estimate["policy"] == "greedy"


def test_the_default_dictionary_balances_the_pole(tmp_path):
    log = random_episodes(tmp_path, "CartPole-v1", 100)
    model = st.control(log, gamma=0.99, diagnostics=False)
    assert st.simulate("CartPole-v1", model, episodes=5).returns.mean() > 300


def test_rollouts_choose_the_best_return(chain_log):
    model = st.control(chain_log, gamma=0.9, env="chain", diagnostics=False)
    table = model.tables["selection"]
    assert model.beta == table["beta"][table["score"].argmin()] < model.beta_max
    fresh = st.simulate("chain", model, episodes=100).returns.mean()
    assert -table["score"].min() == pytest.approx(fresh, rel=0.1)


def test_an_environment_that_does_not_match_the_log_is_refused(chain_log):
    with pytest.raises(st.DataError, match="have 4 columns, but the logged states have 1"):
        st.control(chain_log, gamma=0.9, env="CartPole-v1")


def test_betas_replace_the_grid_and_every_policy_is_kept(tmp_path):
    log = small_log()
    st.control(log, "identity", gamma=GAMMA, betas=[0.01, 0.2, 0.05]).save(tmp_path / "model.h5")
    model = st.load_model(tmp_path / "model.h5")
    assert model.path.betas[1:].tolist() == [0.2, 0.05, 0.01]
    assert model.tables["selection"]["active"].tolist() == [len(p.support) for p in points(model)]
    assert max(greedy_violation(log, point) for point in points(model)) < 1e-8


@pytest.mark.parametrize("method", ["lcmpi", "larq", "lars", "omp"])
def test_max_active_caps_every_candidate(method):
    model = st.control(small_log(), "identity", gamma=GAMMA, max_active=4, **METHODS[method])
    assert 0 < len(model.support) <= model.tables["selection"]["active"].max() <= 4


@pytest.mark.parametrize("method", ["lcmpi", "larq"])
def test_a_log_with_no_signal_gives_the_intercepts_and_says_so(method):
    log = small_log(ends=0) | {"rewards": np.ones(120)}
    model = st.control(log, "identity", gamma=0.5, method=method)
    assert not len(model.support) and "intercept alone" in model.notes[0]
    np.testing.assert_allclose(model.intercepts, 2)


def test_one_transition_is_too_few_to_choose_from():
    with pytest.raises(st.DataError, match="too short to choose beta"):
        st.control(small_log(m=1), "identity", gamma=GAMMA)


@pytest.mark.parametrize("keywords", [{}, {"trace": 0.7}, {"beta_ratio": 0.02}], ids=str)
def test_the_answer_does_not_depend_on_memory_threads_or_shards(tmp_path, keywords):
    log = small_log(m=2400, k=6)
    log["terminated"][999] = True
    shards = [
        st.write_store(tmp_path / f"{i}.h5", {k: x[rows] for k, x in log.items()}, block_rows=500)
        for i, rows in enumerate([slice(1000), slice(1000, None)])
    ]
    keywords = {"gamma": GAMMA, "betas": [0.3, 0.1, 0.03], "diagnostics": False} | keywords
    whole = st.control(log, "identity", threads=1, **keywords)
    split = st.control(shards, "identity", threads=3, memory="1MB", **keywords)
    assert_same(split, whole)
    for name, column in whole.tables.get("selection", {}).items():
        np.testing.assert_allclose(split.tables["selection"][name], column, rtol=1e-6)


@pytest.mark.parametrize(
    "keywords", [{}, {"env": "chain"}, {"method": "larq"}, {"beta_ratio": 0.01}], ids=str
)
def test_an_interrupted_run_resumes_to_the_same_answer(tmp_path, keywords):
    log, checkpoint = random_episodes(tmp_path, "chain", 30, 10), tmp_path / "run.checkpoint"
    keywords = {"features": "rbf:5", "gamma": 0.9, "diagnostics": False} | keywords
    whole = st.control(log, **keywords)

    def interrupt(progress):
        if progress.passes > 0.7 * whole.passes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        st.control(log, checkpoint=checkpoint, progress=interrupt, **keywords)
    with pytest.raises(st.DataError, match="max_iterations changed"):
        st.control(log, checkpoint=checkpoint, max_iterations=3, **keywords)
    resumed = st.control(log, checkpoint=checkpoint, **keywords)
    assert_same(resumed, whole)
    assert resumed.passes < 0.6 * whole.passes and not checkpoint.exists()
    np.testing.assert_allclose(resumed.path.betas, whole.path.betas)

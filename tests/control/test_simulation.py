"""`simulate`, in Python and as a command."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from control_cases import small_log
from log_mountain_car import LOG, log_mountain_car

import streamtd as st
from streamtd.cli.main import main


def whole(store):
    batches = list(store.batches())
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def logged(folder, *arguments, **keywords):
    rollouts = st.simulate(*arguments, output=folder / "log.h5", overwrite=True, **keywords)
    return rollouts, whole(st.open_store(folder / "log.h5"))


@pytest.fixture(scope="module")
def chain_model(tmp_path_factory):
    _, log = logged(tmp_path_factory.mktemp("chain"), "chain", episodes=100, max_steps=10)
    return st.control(log, "rbf:5", gamma=0.9, beta_ratio=0.01)


def test_the_chain_follows_its_rules(tmp_path):
    rollouts, log = logged(tmp_path, "chain", episodes=50)
    states, moves = log["states"][:, 0], (log["next_states"] - log["states"])[:, 0]
    inner = (states > 1) & (states < 20)
    assert set(states) == set(range(1, 21)) and set(moves[inner]) == {-1, 1}
    assert np.mean((moves == 2 * log["actions"] - 1)[inner]) == pytest.approx(0.9, abs=0.02)
    np.testing.assert_array_equal(log["rewards"], ~inner)
    np.testing.assert_array_equal(rollouts.returns, np.bincount(log["episodes"], log["rewards"]))
    assert (rollouts.steps == 100).all() and not rollouts.terminated.any()


@pytest.mark.parametrize("env", ["chain", "CartPole-v1", "Acrobot-v1", "Blackjack-v1"])
def test_ingest_reads_the_csv_as_the_same_log(tmp_path, env):
    rollouts, log = logged(tmp_path, env, episodes=8, max_steps=20)
    st.simulate(env, episodes=8, max_steps=20, output=tmp_path / "log.csv")
    read = whole(st.ingest([tmp_path / "log.csv"], tmp_path / "read.h5"))
    for key, values in log.items():
        np.testing.assert_array_equal(read[key].astype(values.dtype), values)
    assert log["terminated"].sum() == rollouts.terminated.sum() == 8 - log["truncated"].sum()


def test_episodes_depend_on_the_seed_alone():
    named = st.simulate("CartPole-v1", episodes=40, seed=3)
    own = st.simulate(gymnasium.make("CartPole-v1"), episodes=35, seed=3)
    np.testing.assert_array_equal(named.steps[:35], own.steps)
    assert (named.steps != st.simulate("CartPole-v1", episodes=40, seed=4).steps).any()


@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_a_model_acts_but_for_epsilon(tmp_path, chain_model, epsilon):
    _, log = logged(tmp_path, "chain", chain_model, epsilon=epsilon)
    others = np.mean(log["actions"] != chain_model.act(log["states"]))
    assert others == pytest.approx(epsilon / 2, rel=0.15)


def test_max_steps_can_lengthen_an_episode():
    assert st.simulate("MountainCar-v0", episodes=1, max_steps=230).steps.tolist() == [230]


def test_the_bundled_log_is_what_its_script_writes(tmp_path):
    log_mountain_car(tmp_path / "car.csv", episodes=500, seed=0)
    fresh, kept = (np.loadtxt(p, delimiter=",", skiprows=1) for p in (tmp_path / "car.csv", LOG))
    np.testing.assert_allclose(fresh, kept, atol=1e-6)


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("Nowhere-v0", {}, "cannot make the environment 'Nowhere-v0'"),
        ("Pendulum-v1", {}, "needs discrete ones"),
        (3, {}, "give 'chain', a Gymnasium id"),
        ("chain", {"episodes": 0}, "episodes is 0"),
        ("chain", {"epsilon": 2}, "epsilon is 2"),
        ("chain", {"output": "log.txt"}, "end it in .csv or .h5"),
    ],
)
def test_bad_arguments(env, keywords, message):
    with pytest.raises(ValueError, match=message):
        st.simulate(env, **keywords)


def test_models_that_do_not_fit_are_refused():
    log, keywords = small_log(), {"features": "identity", "gamma": 0.5, "beta_ratio": 0.5}
    with pytest.raises(ValueError, match="only a Q-function can act"):
        st.simulate("CartPole-v1", st.solve(log, **keywords))
    model = st.control(log, **keywords)
    with pytest.raises(st.DataError, match=r"are \[0, 1\], but the log's are \[0, 1, 2\]"):
        st.simulate("CartPole-v1", model)
    with pytest.raises(st.DataError, match="have 2 columns, but the logged states have 4"):
        st.simulate("MountainCar-v0", model)


def test_only_the_chain_runs_without_gymnasium(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    assert len(st.simulate("chain", episodes=2).returns) == 2
    with pytest.raises(st.StreamTDError, match=r"pip install .*\[gym\]"):
        st.simulate("CartPole-v1")


def test_the_command(tmp_path, chain_model, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["simulate", "chain", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    model, log = tmp_path / "model.h5", tmp_path / "log.csv"
    chain_model.save(model)
    status, out, _ = run("--model", model, "--episodes", 5, "-o", log, "--json")
    summary = st.simulate("chain", chain_model, episodes=5).summary()
    assert status == 0 and json.loads(out) == {"env": "chain", "output": str(log), **summary}
    before = Path(log).read_bytes()
    status, _, error = run("-o", log)
    assert status == 1 and "--overwrite" in error and log.read_bytes() == before
    status, out, _ = run("-o", log, "--overwrite", "--episodes", 1)
    assert status == 0 and "0 of 1 episodes" in out and log.read_bytes() != before

import json

import known_values
import numpy as np
import oracle
import pytest
from selection_cases import CASES, GAMMA, Rows, episodes_of, margin

import streamtd as st
from streamtd.cli.evaluate import estimate_facts
from streamtd.cli.main import main


def solve(log, features="identity", **keywords):
    defaults = {"gamma": GAMMA, "beta_ratio": 0.2, "diagnostics": True, "threads": 1}
    return st.solve(log, features, **defaults | keywords)


def assert_matches(estimate, rows, model):
    value, half, own = rows.estimate(model)
    found = [estimate[key] for key in ("value", "low", "high", "model_value")]
    assert found == pytest.approx([value, value - half, value + half, own], rel=1e-7)
    assert estimate["episodes"] == episodes_of(rows.log)[-1] + 1


def far_from_zero(log):
    return log | {key: log[key] + [0, 0, 50, 0, 0, 0] for key in ("states", "next_states")}


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_dense_lstd_on_the_support(case):
    options, keywords = CASES[case]
    log, held_out = (oracle.random_log(seed, 400, 6, **options) for seed in (0, 1))
    model = solve(log, **keywords)
    assert 0 < len(model.support) < model.weights.size
    assert_matches(model.estimate, Rows(log, **keywords), model)
    judged = st.evaluate(model, held_out, policy=keywords.get("policy"))
    assert_matches(judged["estimate"], Rows(held_out, **keywords), model)


def test_columns_far_from_zero_keep_their_estimate():
    log, held_out = (far_from_zero(oracle.random_log(seed, 400, 6, ends=0.2)) for seed in (0, 1))
    model = solve(log, beta_ratio=0.01)
    assert 2 in model.support
    assert_matches(model.estimate, Rows(log), model)
    assert_matches(st.evaluate(model, held_out)["estimate"], Rows(held_out), model)


def test_a_learnt_policy_is_judged_by_its_greedy_actions():
    log = oracle.random_log(2, 400, 3, actions=2)
    model = st.control(log, "identity", gamma=GAMMA, beta_ratio=0.1, diagnostics=True)
    rows = Rows(log, policy=lambda states: oracle.greedy_chances(model, states))
    for estimate in (model.estimate, st.evaluate(model, log)["estimate"]):
        assert estimate["policy"] == "greedy"
        assert_matches(estimate, rows, model)


def test_the_interval_covers_the_true_value():
    covered = 0
    for seed in range(60):
        known = known_values.off_policy_chain(np.random.default_rng(seed), 750)
        estimate = solve(known.log, beta_ratio=0.01, **known.arguments).estimate
        covered += estimate["low"] <= known.start_value <= estimate["high"]
    assert covered >= 52  # a true 95% falls short of this three times in a thousand


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_the_mean_return_is_over_episodes_that_cross_blocks_and_threads(gamma, tmp_path):
    log = known_values.episodic_chain(np.random.default_rng(0), 4000).log
    log["rewards"] = log["rewards"] + log["states"][:, 0]
    episodes = np.split(log["rewards"], np.flatnonzero(log["terminated"])[:-1] + 1)
    returns = np.array([rewards @ gamma ** np.arange(len(rewards)) for rewards in episodes])
    mean, half = returns.mean(), margin(returns / len(returns))
    store = st.write_store(tmp_path / "log.h5", log, block_rows=100)
    assert solve(store, gamma=gamma, threads=3).estimate["mean_return"] == pytest.approx(
        {"value": mean, "low": mean - half, "high": mean + half, "episodes": len(returns)}
    )


def test_there_is_no_mean_return_if_episodes_are_cut_short_or_weighted():
    assert solve(oracle.random_log(0, 300)).estimate["mean_return"] is None
    long = oracle.random_log(0, 300, ends=0)
    only = {"value": long["rewards"] @ GAMMA ** np.arange(300), "low": None, "high": None}
    assert solve(long).estimate["mean_return"] == pytest.approx(only | {"episodes": 1})
    assert solve(long | {"sample_weights": np.ones(300)}).estimate["mean_return"] is None


def test_a_given_beta_pays_for_no_diagnostics_unless_asked():
    log = oracle.random_log(0)
    for model in (
        solve(log, diagnostics=None),
        solve(log, diagnostics=None, beta_ratio=None, method="lstd"),
        solve(log, diagnostics=False, beta_ratio=None),
    ):
        assert model.estimate is None and "coverage" not in model.tables


def test_the_diagnostics_are_saved_with_the_path(tmp_path):
    model = solve(oracle.random_log(0), method="lars")
    model.save(tmp_path / "model.h5")
    loaded = st.load_model(tmp_path / "model.h5")
    assert loaded.estimate == model.estimate and len(loaded.path) == len(model.path)
    assert "coverage" in model.path.point(0).tables and model.path.point(0).estimate is None


def test_a_failed_estimate_leaves_a_note_and_the_model():
    log = oracle.random_log(0, 100, ends=0) | {"sample_weights": np.r_[0, np.ones(99)]}
    model = solve(log)
    assert model.estimate is None and "no estimate" in model.notes[0]
    assert oracle.Dense(log, GAMMA).violation(model) < 1e-8


def test_coverage_counts_states_along_the_columns_that_matter():
    log = oracle.random_log(0, 500, 5, actions=2)
    for key in ("states", "next_states"):
        log[key][:, 3] = np.clip(np.round(log[key][:, 3]), -2, 2)
    log["rewards"] = log["states"] @ [0, 3, 0, 3, 0]
    table = solve(log, target="q").tables["coverage"]
    both = np.r_[log["states"], log["next_states"]][:, [1, 3]]
    ranges = [(-0.5, 1.5), *zip(both.min(axis=0), both.max(axis=0))]
    points = np.c_[log["actions"], log["states"][:, [1, 3]]]
    assert table["columns"].tolist() == [1, 3]
    assert list(zip(table["low"], table["high"])) == ranges[1:]
    np.testing.assert_array_equal(table["counts"], np.histogramdd(points, (2, 32, 5), ranges)[0])
    np.testing.assert_allclose(table["centre"], np.median(log["states"], axis=0), atol=0.25)


def test_evaluate_counts_the_states_outside_the_box():
    log, held_out = oracle.random_log(0, 100, 2), oracle.random_log(1, 500, 2)
    seen, states = np.r_[log["states"], log["next_states"]], held_out["states"]
    outside = ((states < seen.min(axis=0)) | (states > seen.max(axis=0))).any(axis=1).mean()
    judged = st.evaluate(solve(log, "identity+rbf:3"), held_out)
    assert judged["outside_box"] == pytest.approx(outside) and outside > 0
    assert judged["barely_supported"] is None
    assert st.evaluate(solve(log), held_out)["outside_box"] is None


def test_evaluate_finds_the_greedy_actions_that_a_log_never_takes():
    log, held_out = (oracle.random_log(seed, 4000, 1, actions=2) for seed in (0, 1))
    model = st.control(log, "identity", gamma=GAMMA, beta_ratio=0.1)
    assert st.evaluate(model, held_out)["barely_supported"] < 0.01
    greedy, wilful = model.act(held_out["states"]), held_out["states"][:, 0] > 0.7
    judged = st.evaluate(model, held_out | {"actions": np.where(wilful, 1 - greedy, greedy)})
    assert judged["agreement"] == pytest.approx(1 - wilful.mean())
    assert judged["barely_supported"] == pytest.approx(wilful.mean(), abs=0.08)


def test_evaluate_matches_actions_by_label():
    log, held_out = (oracle.random_log(seed, 400, 3, actions=2) for seed in (0, 1))
    three = oracle.random_log(0, 400, 3, actions=3)
    model = solve(three | {"actions": three["actions"] - 1}, target="q")
    estimate = st.evaluate(model, held_out)["estimate"]
    starts = ~np.array(oracle.chain_links(held_out))
    q = model.predict(held_out["states"])[np.arange(400), held_out["actions"] + 1]
    assert estimate["model_value"] == pytest.approx(q[starts].mean())
    with pytest.raises(st.DataError, match="action 2, which the model has no values for"):
        st.evaluate(solve(log, target="q"), three)


def test_evaluate_refuses_what_does_not_fit_the_model():
    log, policy = oracle.random_log(0, actions=2), CASES["given q"][1]["policy"]
    with pytest.raises(ValueError, match="give that policy again"):
        st.evaluate(solve(log, policy=policy), log)
    with pytest.raises(ValueError, match="leave policy out"):
        st.evaluate(solve(log), log, policy=policy)
    with pytest.raises(ValueError, match="give a Model or its path"):
        st.evaluate(log, log)
    with pytest.raises(st.DataError, match="state columns"):
        st.evaluate(solve(log), oracle.random_log(0, k=3))


def test_the_command_reads_a_raw_log(tmp_path, capsys):
    log = known_values.episodic_chain(np.random.default_rng(0), 2000).log
    columns = [log[key] for key in ("states", "rewards", "next_states", "terminated")]
    header, files = "x,pay,next_x,terminated", [str(tmp_path / n) for n in ("model.h5", "log.csv")]
    np.savetxt(files[1], np.column_stack(columns), "%d", ",", header=header, comments="")
    model = solve(log, "rbf:4", gamma=1)
    model.save(files[0])

    def output(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["evaluate", *files, "--reward", "pay", *options])
        return capsys.readouterr().out

    result, text = json.loads(output("--json")), output()
    assert result["estimate"]["high"] == pytest.approx(model.estimate["high"])
    assert all(line in text for _, line in estimate_facts(model.estimate))
    assert "0.0% of the states" in text


def test_facts_show_enough_digits_to_tell_the_ends_apart():
    returns = {"value": 3.0, "low": None, "high": None, "episodes": 1}
    estimate = {"value": 1234.5678, "low": 1234.4321, "high": 1234.7035, "episodes": 1500}
    estimate |= {"level": 0.95, "model_value": 1200.0, "mean_return": returns, "policy": "given"}
    facts = dict(estimate_facts(estimate))
    assert facts["start value"].startswith("1,234.57 (95% interval 1,234.43 to 1,234.7; 1,500 ep")
    assert facts["mean return"].endswith("1 episode), of the log's own policy")

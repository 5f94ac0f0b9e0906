import itertools
import pickle

import known_values
import numpy as np
import oracle
import pytest
from scipy.sparse import csr_array
from selection_cases import CASES, GAMMA, Rows, episodes_of, groups_of, rows_of

import streamtd as st
from streamtd.passes.runner import Runner
from streamtd.solvers import folds


def solve(log, features="identity", **keywords):
    return st.solve(log, features, **{"gamma": GAMMA, "threads": 1} | keywords)


@pytest.fixture
def exact_folds(monkeypatch):
    monkeypatch.setattr(folds, "SLACK", 0.0)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_scores_are_those_of_dense_fold_fits(case, refit, exact_folds):
    options, keywords = CASES[case]
    log = oracle.random_log(1, 300, 4, **options)
    model = solve(log, standardize=False, refit=refit, diagnostics=False, **keywords)
    table, rows, fold_of = model.tables["selection"], Rows(log, **keywords), groups_of(log, 5, 5)

    def fit(kept, beta):
        w = rows.lasso(kept, beta)
        return rows.with_signs(kept, np.sign(w[: rows.k]), 0) if refit else w

    fits = [[fit(fold_of != f, beta) for f in range(5)] for beta in [1e9, *table["beta"][1:]]]
    expected = rows.scores(fold_of, fits)
    np.testing.assert_allclose(table["score"], expected, rtol=1e-6)
    biased = rows.biased(fits) if "policy" in keywords else [False] * len(fits)
    assert table["biased"].tolist() == biased
    expected[biased] = np.inf
    assert model.beta == table["beta"][np.isclose(expected, expected.min(), 1e-6, 0).argmax()]
    whole = fit(fold_of >= 0, model.beta)
    np.testing.assert_allclose(model.weights.ravel(), whole[: rows.k], atol=1e-8)


def test_folds_of_a_large_support_keep_its_signs(monkeypatch):
    monkeypatch.setattr(folds, "SMALL", -1)
    log = oracle.random_log(2, 400, 8)
    model = solve(log, standardize=False)
    rows, fold_of, path = Rows(log), groups_of(log, 5, 5), model.path
    fits = [
        [rows.with_signs(fold_of != f, signs, beta) for f in range(5)]
        for beta, signs in zip(path.betas, np.sign(path.weights.toarray()))
    ]
    expected = rows.scores(fold_of, fits)
    np.testing.assert_allclose(model.tables["selection"]["score"], expected, rtol=1e-6)


def test_omp_folds_take_their_own_greedy_steps():
    log = oracle.random_log(3, 300, 6)
    model = solve(log, standardize=False, method="omp")
    rows, fold_of, table = Rows(log), groups_of(log, 5, 5), model.tables["selection"]

    def omp(kept, beta):
        (a, b), signs = rows.system(kept), np.zeros(rows.k)
        while (c := np.abs(b - a @ (w := rows.with_signs(kept, signs, 0)))).max() > beta:
            signs[c.argmax()] = 1
        return w

    fits = [[omp(fold_of != f, beta) for f in range(5)] for beta in [1e9, *table["beta"][1:]]]
    np.testing.assert_allclose(table["score"], rows.scores(fold_of, fits), rtol=1e-6)
    np.testing.assert_allclose(model.weights, omp(fold_of >= 0, model.beta)[:-1], atol=1e-9)


def test_every_point_of_the_path_is_certified_and_saved(tmp_path):
    log = oracle.random_log(4, 300, 150)
    solve(log).save(tmp_path / "model.h5")
    model, dense = st.load_model(tmp_path / "model.h5"), oracle.Dense(log, GAMMA)
    points = [model.path.point(i) for i in range(len(model.path))]
    table = model.tables["selection"]
    assert max(map(dense.violation, [model, *points])) < 1e-8
    assert table["beta"].tolist() == [point.beta for point in points]
    assert table["active"].tolist() == [len(point.support) for point in points]
    assert {0, 1, 2} <= set(model.support)
    assert table["active"][-1] < 140, "the search stops before it has taken every feature"


def test_lars_follows_the_exact_path_to_the_same_choice():
    log = oracle.random_log(5, 300, 20)
    grid, path = solve(log), st.lars_path(log, "identity", gamma=GAMMA)
    assert path.continuous and path.betas[-1] == pytest.approx(grid.beta)
    np.testing.assert_allclose(path.at(grid.beta).weights, grid.weights, atol=1e-9)
    assert oracle.Dense(log, GAMMA).violation(path.at(1.1 * grid.beta)) < 1e-8


@pytest.mark.parametrize("method", ["lctd", "lars", "omp"])
@pytest.mark.parametrize("most", [0, 2])
def test_max_active_is_reached_and_kept_to(method, most):
    model = solve(oracle.random_log(0, 600, 20), method=method, max_active=most)
    assert len(model.support) == model.tables["selection"]["active"].max() == most
    assert any("max_active" in note for note in model.notes)


def test_a_ridge_is_added_only_at_the_betas_that_need_it():
    known = known_values.off_policy_chain(np.random.default_rng([0, 5000]), 5000)
    model = solve(known.log, **known.arguments)
    assert model.path.l2.max() > 0 and model.l2 == 0
    assert known.error(model) < 0.1 * known.error(model.path.point(0))
    assert (solve(known.log, l2=0.05, **known.arguments).path.l2 == 0.05).all()


def test_with_l2_given_a_beta_with_no_fixed_point_is_passed_over():
    known = known_values.off_policy_chain(np.random.default_rng([0, 5000]), 5000)
    model = solve(known.log, l2=0, **known.arguments)
    assert not model.path.l2.any() and (model.path.betas[1:] / model.path.betas[:-1]).min() < 0.6
    assert known.error(model) < 0.1 * known.error(model.path.point(0))


def test_the_choice_is_near_the_best_on_the_path():
    ratios = []
    for problem, seed in itertools.product(known_values.PROBLEMS, range(4)):
        known = problem(np.random.default_rng(seed), 1000)
        model = solve(known.log, diagnostics=False, **known.arguments)
        errors = [known.error(model.path.point(i)) for i in range(len(model.path))]
        ratios.append(known.error(model) / min(errors))
    assert np.median(ratios) < 1.25 and max(ratios) < 2


def test_off_policy_a_bias_that_the_td_errors_hide_is_ruled_out():
    """Noise columns raise the score long before the values at the chain's ends have settled."""
    errors = []
    for seed in range(5):
        known = known_values.off_policy_noisy_chain(np.random.default_rng(seed), 1000)
        model = solve(known.log, diagnostics=False, **known.arguments)
        least_score = model.path.point(model.tables["selection"]["score"].argmin())
        errors.append([known.error(model), known.error(least_score)])
    chosen, unguarded = np.mean(errors, axis=0)
    assert chosen < 0.7 * unguarded


def test_exact_rewards_go_far_down_the_grid():
    states = np.tile(np.arange(11.0), 30).reshape(30, 11)
    here, there = states[:, :-1].reshape(-1, 1), states[:, 1:].reshape(-1, 1)
    ends = there[:, 0] == 10
    log = {"states": here, "next_states": there, "rewards": 1.0 * ends, "terminated": ends}
    values = solve(log, "onehot", gamma=0.99).predict(np.arange(10.0))
    np.testing.assert_allclose(values, 0.99 ** np.arange(9, -1, -1), atol=2e-4)


@pytest.mark.parametrize("actions", [0, 2])
@pytest.mark.parametrize("m", [1, 2, 3, 5, 9])
def test_tiny_logs_give_a_certified_model(m, actions):
    log = oracle.random_log(m, m, 3, actions=actions) | {"terminated": np.ones(m, bool)}
    chances = oracle.logged_chances(log) if actions else None
    model = solve(log, target="q" if actions else "v", standardize=False)
    dense = oracle.Dense(log, GAMMA, standardize=False, chances=chances)
    assert dense.violation(model, unit=1) < 1e-8 and np.isfinite(model.estimate["value"])


def test_constant_rewards_give_the_intercept_alone():
    model = solve(oracle.random_log(0, 100, ends=0) | {"rewards": np.full(100, 2.0)})
    assert not len(model.support) and model.intercept == pytest.approx(10)
    assert [model.estimate[key] for key in ("low", "high")] == pytest.approx([10, 10])


def test_a_fold_with_the_only_terminal_step_is_not_held_out():
    log = oracle.random_log(0, 400, 10, ends=0)
    log["terminated"][-1] = True
    model = solve(log, gamma=1)
    assert {0, 1, 2} <= set(model.support) and oracle.Dense(log, 1).violation(model) < 1e-8


def test_weight_on_one_fold_alone_leaves_nothing_to_choose_by():
    log = oracle.random_log(0, 100, ends=0) | {"sample_weights": 1.0 * (np.arange(100) < 15)}
    model = solve(log)
    assert not len(model.support) and "give beta" in model.notes[0]


def assert_same(a, b):
    np.testing.assert_allclose(a.weights, b.weights, atol=1e-8)
    for table, columns in a.tables.items():
        for name, values in columns.items():
            np.testing.assert_allclose(values, b.tables[table][name], rtol=1e-6)
    for key in ("value", "low", "high", "model_value", "mean_return"):
        assert a.estimate[key] == pytest.approx(b.estimate[key])


@pytest.mark.parametrize("ends", [0.002, 0.05])
def test_memory_threads_and_shards_change_nothing(ends, tmp_path):
    log = oracle.random_log(6, 3000, 3, actions=2, ends=ends)
    log["terminated"] |= log["truncated"]
    log["truncated"][:] = False
    keywords = {"features": "identity+rbf:2", "policy": lambda s: 1 * (s[:, 0] > 0), "trace": 0.5}
    cut = int(np.searchsorted(episodes_of(log), 3))
    shards = [
        st.write_store(tmp_path / f"{start}.h5", rows_of(log, start, stop), block_rows=700)
        for start, stop in ((0, cut), (cut, None))
    ]
    assert_same(solve(log, **keywords), solve(shards, memory="1MB", threads=3, **keywords))


def test_sparse_states_give_the_dense_answer():
    log = oracle.random_log(7, 300, 12)
    sparse = log | {key: csr_array(log[key]) for key in ("states", "next_states")}
    model = solve(sparse, standardize=False)
    assert "coverage" not in model.tables
    assert_same(model, solve(log, standardize=False))


def test_every_job_can_be_sent_to_a_cluster(monkeypatch):
    log = oracle.random_log(8, 200, 2, actions=2)
    expected, run = solve(log, "rbf:2,4", target="q"), Runner.run
    judged = st.evaluate(expected, log)
    monkeypatch.setattr(Runner, "run", lambda self, job: run(self, pickle.loads(pickle.dumps(job))))
    assert_same(expected, solve(log, "rbf:2,4", target="q"))
    assert st.evaluate(expected, log)["agreement"] == judged["agreement"]


@pytest.mark.parametrize(
    "keywords", [{}, {"method": "lars"}, {"method": "omp"}, {"refit": True}, {"max_active": 9}]
)
def test_an_interrupted_choice_resumes_to_the_same_answer(keywords, tmp_path, monkeypatch):
    monkeypatch.setattr(folds, "SMALL", 4)
    log, checkpoint, checks = oracle.random_log(9, 200, 30), tmp_path / "checkpoint.h5", []
    expected = solve(log, progress=checks.append, **keywords)
    for share in (0.5, 1):
        countdown = iter(range(int(share * len(checks)) - 1, -1, -1))

        def interrupt(_, countdown=countdown):
            if not next(countdown):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            solve(log, checkpoint=checkpoint, progress=interrupt, **keywords)
        resumed = solve(log, checkpoint=checkpoint, **keywords)
        assert_same(expected, resumed)
        assert resumed.passes < expected.passes and not checkpoint.exists()

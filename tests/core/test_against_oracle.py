"""Every evaluation method against the dense oracle, however the log is cut up."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from oracle import Dense, greedy_chances, logged_chances, random_log
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, lars_path

import streamtd as st

PLAIN = {"intercept": False, "standardize": False}
seeds = some.integers(0, 2**31)
switches = some.fixed_dictionaries({"intercept": some.booleans(), "standardize": some.booleans()})


@settings(max_examples=60)
@given(seeds, some.integers(1, 5), switches, some.sampled_from([0, 0.3]), some.integers(1, 70))
def test_both_solvers_find_the_enumerated_fixed_point(tmp_path, seed, k, switches, l2, rows):
    log = random_log(seed, 80, k)
    dense = Dense(log, 0.9, **switches)
    store = st.write_store(tmp_path / "log.h5", log, block_rows=rows)
    beta = dense.beta_max * (seed % 97 + 1) / 100
    for method in ("lctd", "lars"):
        model = st.solve(
            store, "identity", gamma=0.9, beta=beta, l2=l2, method=method, threads=1 + seed % 4,
            **switches,
        )  # fmt: skip
        assert model.beta_max == pytest.approx(dense.beta_max)
        assert dense.violation(model) < 1e-9
        assert any(np.allclose(model.weights, w, atol=1e-9) for w in dense.fixed_points(beta, l2))


@settings(max_examples=80)
@given(
    seed=seeds,
    k=some.sampled_from([3, 40, 400]),
    actions=some.sampled_from([0, 3]),
    trace=some.sampled_from([0, 0.7, 1]),
    switches=switches,
    weighted=some.booleans(),
    sparse=some.booleans(),
    rows=some.sampled_from([9, 50, 999]),
    method=some.sampled_from(["lctd", "lars", "omp", "lstd"]),
)
def test_every_method_with_traces_actions_and_weights(
    tmp_path, seed, k, actions, trace, switches, weighted, sparse, rows, method
):
    log = random_log(seed, 200, k, actions, weighted=weighted)
    log |= {key: log[key] + seed % 3 for key in ("states", "next_states")}
    dense = Dense(
        log, 0.9, trace=trace, chances=logged_chances(log) if actions else None, **switches
    )
    penalty = {"l2": 0.1} if method == "lstd" else {"beta_ratio": 0.3}
    stored = log | {"states": csr_array(log["states"])} if sparse else log
    model = st.solve(
        st.write_store(tmp_path / "log.h5", stored, block_rows=rows),
        "identity", gamma=0.9, trace=trace, method=method, target="q" if actions else "v",
        threads=1 + seed % 3, **switches, **penalty,
    )  # fmt: skip
    assert model.violation <= 1e-8
    if method in ("omp", "lstd"):
        assert dense.support_residual(model) < 1e-9
        assert np.abs(dense.c(model)).max() <= model.beta + 1e-9 * dense.beta_max
    else:
        assert dense.violation(model) < 1e-9
    if method == "lars":
        for beta in np.linspace(model.beta, model.beta_max, 15):
            assert dense.violation(model.path.at(beta)) < 1e-9


def grid_rbf(levels):
    def features(states):
        columns = []
        for n in levels:
            x, y = (
                np.exp(-0.5 * (axis[:, None] * (n - 1) - np.arange(n)) ** 2) for axis in states.T
            )
            columns.append((x[:, :, None] * y[:, None, :]).reshape(len(states), -1))
        return np.hstack(columns)

    return features


@pytest.mark.parametrize("method", ["lctd", "lars"])
@pytest.mark.parametrize(("actions", "trace"), [(0, 0), (0, 0.8), (2, 0), (2, 0.8)])
def test_dense_and_sparse_rbfs_together(method, actions, trace):
    rng = np.random.default_rng(actions)
    log = random_log(1, 2500, 2, actions)
    log |= {key: np.tanh(log[key] / 2) / 2 + 0.5 for key in ("states", "next_states")}
    log["rewards"] = np.sin(40 * log["states"]).prod(axis=1) + rng.normal(0, 0.1, 2500)
    chances = logged_chances(log) if actions else None
    dense = Dense(
        log, 0.8, features=grid_rbf([3, 12]), trace=trace, standardize=False, chances=chances
    )
    narrow = Dense(
        log, 0.8, features=grid_rbf([3, 36]), trace=trace, standardize=False, chances=chances
    )
    for oracle, levels in ((dense, [3, 12]), (narrow, [3, 36])):
        model = st.solve(
            log, st.features.RBF(levels, 0, 1), gamma=0.8, beta_ratio=0.25, trace=trace,
            standardize=False, method=method, target="q" if actions else "v", memory="2MB",
        )  # fmt: skip
        assert len(model.support) > 3
        assert oracle.violation(model) < 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_a_long_path_is_right_at_every_knot_against_features_outside_the_working_set(seed):
    log = random_log(seed, 150, 3000)
    log["states"][:, 1:] += 2 * log["states"][:, :-1]
    log["next_states"][:, 1:] += 2 * log["next_states"][:, :-1]
    path = st.lars_path(log, "identity", gamma=0.5, beta_ratio=0.03, **PLAIN)
    differences = log["states"] - 0.5 * log["next_states"] * ~log["terminated"][:, None]
    weights = path.weights.toarray()
    c = (log["rewards"] - weights @ differences.T) @ log["states"] / 150 - path.l2[
        :, None
    ] * weights
    betas = path.betas[:, None]
    breach = np.where(weights, np.abs(c - betas * np.sign(weights)), np.abs(c) - betas)
    assert len(path) > 100
    assert breach.max() < 1e-9 * path.betas[0]


def regression(x, y):
    return {"states": x, "next_states": x, "rewards": y}


def test_the_lasso_path_on_the_diabetes_data_knot_for_knot():
    x, y = load_diabetes(return_X_y=True)
    alphas, _, coefficients = lars_path(x, y, method="lasso")
    path = st.lars_path(regression(x, y), "identity", gamma=0, beta=0, **PLAIN)
    np.testing.assert_allclose(path.betas, alphas, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(path.weights.toarray(), coefficients.T, rtol=1e-8, atol=1e-8)


def test_the_lasso_with_an_intercept():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    lasso = Lasso(5.0, tol=1e-14, max_iter=10**6).fit(x, y)
    model = st.solve(regression(x, y), "identity", gamma=0, beta=5.0, standardize=False)
    np.testing.assert_allclose(model.weights, lasso.coef_, atol=1e-7)
    assert model.intercept == pytest.approx(lasso.intercept_)


@pytest.mark.parametrize("seed", range(3))
def test_omp_takes_the_features_that_a_plain_greedy_loop_takes(seed):
    log = random_log(seed, 300, 900)
    A, b = Dense(log, 0.9, **PLAIN).reduced()
    chosen, w = [], np.zeros(900)
    for _ in range(40):
        chosen.append(np.abs(b - A @ w).argmax())
        w[chosen] = np.linalg.solve(A[np.ix_(chosen, chosen)], b[chosen])
    model = st.solve(log, "identity", gamma=0.9, method="omp", beta=0, max_active=40, **PLAIN)
    np.testing.assert_allclose(model.weights, w, atol=1e-9)


@pytest.mark.parametrize("method", ["lctd", "lars"])
def test_refit_is_lstd_on_the_selected_features(method):
    log = random_log(0, 200, 30)
    sparse = st.solve(log, "identity", gamma=0.9, beta_ratio=0.2, method=method)
    model = st.solve(log, "identity", gamma=0.9, beta_ratio=0.2, method=method, refit=True)
    assert model.support.tolist() == sparse.support.tolist()
    assert (
        Dense(log, 0.9).support_residual(model) < 1e-10 < Dense(log, 0.9).support_residual(sparse)
    )


def test_lstd_with_a_full_trace_regresses_on_the_returns():
    log = random_log(0, 120, 3, ends=0)
    log["terminated"] = np.arange(120) % 10 == 9
    discounts = np.triu(0.9 ** (np.arange(10) - np.arange(10)[:, None]))
    returns = (log["rewards"].reshape(12, 10) @ discounts.T).ravel()
    expected = np.linalg.lstsq(np.c_[log["states"], np.ones(120)], returns)[0]
    model = st.solve(log, "identity", gamma=0.9, method="lstd", trace=1)
    np.testing.assert_allclose(np.r_[model.weights, model.intercept], expected)


def test_whole_weights_equal_repeated_rows():
    log = random_log(3, 80, 6)
    counts = np.random.default_rng(3).integers(0, 4, 80)
    repeated = {key: np.repeat(values, counts, axis=0) for key, values in log.items()}
    a = st.solve(log | {"sample_weights": counts}, "identity", gamma=0.9, beta_ratio=0.1)
    b = st.solve(repeated, "identity", gamma=0.9, beta_ratio=0.1)
    np.testing.assert_allclose(a.predict(log["states"]), b.predict(log["states"]))


@pytest.mark.parametrize("trace", [0, 0.6])
def test_q_functions_of_given_policies(tmp_path, trace):
    log = random_log(5, 300, 4, actions=3)
    log["actions"] = np.array(["down", "left", "up"])[log["actions"]]
    greedy = st.solve(log, "poly:2", gamma=0.5, beta_ratio=0.1, target="q")
    greedy.save(tmp_path / "policy.h5")

    def softmax(states):
        odds = np.exp(states[:, :3])
        return odds / odds.sum(axis=1, keepdims=True)

    chosen = greedy_chances(greedy, log["next_states"])
    for policy, chances in [
        (greedy, chosen),
        (tmp_path / "policy.h5", chosen),
        (greedy.act, chosen),
        (softmax, softmax(log["next_states"])),
    ]:
        model = st.solve(log, "identity", gamma=0.9, beta_ratio=0.05, policy=policy, trace=trace)
        assert Dense(log, 0.9, trace=trace, chances=chances).violation(model) < 1e-9
        assert model.actions.tolist() == ["down", "left", "up"]


def test_rows_without_a_next_action_are_dropped_and_counted():
    log = random_log(2, 300, 3, actions=2)
    unknown = ~log["terminated"] & ~logged_chances(log).any(axis=1)
    assert st.solve(log, "identity", gamma=0.9, beta=0.1, target="q").dropped == unknown.sum() > 0

    given = np.random.default_rng(0).integers(2, size=300)
    given[log["truncated"] | log["terminated"]] = -1
    model = st.solve(log | {"next_actions": given}, "identity", gamma=0.9, beta=0.1, target="q")
    assert model.dropped == log["truncated"].sum()
    assert Dense(log, 0.9, chances=(given[:, None] == [0, 1]) * 1.0).violation(model) < 1e-9


@pytest.mark.parametrize("method", ["lctd", "lars", "omp"])
def test_the_answer_does_not_depend_on_memory_threads_or_shards(tmp_path, method):
    log = random_log(7, 5000, 300)
    log["truncated"][[1499, 2999]] = True
    options = {"gamma": 0.9, "beta_ratio": 0.03, "trace": 0.9, "method": method}
    expected = st.solve(log, "identity", threads=1, **options)
    for number, rows in enumerate([slice(1500), slice(1500, 3000), slice(3000, None)]):
        st.write_store(
            tmp_path / f"{number}.h5", {k: v[rows] for k, v in log.items()}, block_rows=700
        )
    for data, memory, threads in [(log, "100kB", 3), (str(tmp_path / "*.h5"), "1GB", 4)]:
        model = st.solve(data, "identity", memory=memory, threads=threads, **options)
        np.testing.assert_allclose(model.weights, expected.weights, atol=1e-11)


def test_a_warm_start_takes_fewer_steps_to_the_same_answer():
    log = random_log(0, 300, 500)
    near = st.solve(log, "identity", gamma=0.5, beta_ratio=0.11)
    cold = st.solve(log, "identity", gamma=0.5, beta_ratio=0.1)
    warm = st.solve(log, "identity", gamma=0.5, beta_ratio=0.1, warm_start=near)
    np.testing.assert_allclose(warm.weights, cold.weights, atol=1e-10)
    assert warm.steps < cold.steps / 3


@pytest.mark.parametrize("method", ["lctd", "lars"])
def test_max_active_stops_the_path_where_one_more_would_enter(method):
    log = random_log(0, 200, 600)
    model = st.solve(log, "identity", gamma=0.5, beta_ratio=0.01, max_active=12, method=method)
    assert len(model.support) == 12
    assert Dense(log, 0.5).violation(model) < 1e-9
    assert len(st.solve(log, "identity", gamma=0.5, beta=model.beta * 0.9999).support) == 13

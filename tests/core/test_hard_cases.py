"""Ties, lost rank, extreme scales and missing fixed points."""

import numpy as np
import pytest
from oracle import Dense, random_log
from quantecon.optimize import lcp_lemke

import streamtd as st

PLAIN = {"intercept": False, "standardize": False}
both = pytest.mark.parametrize("method", ["lctd", "lars"])
either_scaling = pytest.mark.parametrize("switches", [{}, PLAIN], ids=["defaults", "plain"])


def solved(log, method, gamma=0.9, switches=PLAIN, **options):
    model = st.solve(log, "identity", gamma=gamma, method=method, **switches, **options)
    assert model.l2 == 0
    assert Dense(log, gamma, **switches).violation(model) < 1e-8
    return model


def with_columns(log, columns):
    return log | {key: columns(log[key]) for key in ("states", "next_states")}


def log_with(A, b):
    """A log whose A and b are these, at gamma = 0.5."""
    k = len(b)
    return {"states": np.eye(k), "next_states": 2 * (np.eye(k) - k * A), "rewards": k * b}


@both
def test_hundreds_of_exact_ties(method):
    eye = np.eye(700)
    log = {"states": eye, "next_states": np.roll(eye, 1, axis=1), "rewards": np.ones(700)}
    model = solved(log, method, beta_ratio=0.25)
    np.testing.assert_allclose(model.weights, 7.5)


@both
@either_scaling
@pytest.mark.parametrize("beta_ratio", [0, 1e-3, 0.3])
@pytest.mark.parametrize("seed", range(5))
def test_duplicate_negated_collinear_zero_and_constant_columns(method, switches, beta_ratio, seed):
    log = with_columns(
        random_log(seed, 150, 5),
        lambda x: np.c_[
            x, x[:, 0], -x[:, 1], x[:, :2].mean(1), x.sum(1), 0 * x[:, 0], 0 * x[:, 0] + 0.3
        ],
    )
    assert solved(log, method, switches=switches, beta_ratio=beta_ratio).weights[9] == 0


@both
@either_scaling
@pytest.mark.parametrize(("reward", "feature"), [(1e-12, 1), (1, 1e9), (1e12, 1e-9)])
def test_extreme_scales(method, switches, reward, feature):
    log = random_log(0, 100, 20)
    expected = solved(log, method, switches=switches, beta_ratio=0.05)
    scaled = with_columns(log, lambda x: x * feature) | {"rewards": log["rewards"] * reward}
    model = solved(scaled, method, switches=switches, beta_ratio=0.05)
    np.testing.assert_allclose(model.weights * feature / reward, expected.weights, atol=1e-10)


@both
@pytest.mark.parametrize("beta_ratio", [0, 1e-10, 0.1])
def test_one_huge_column_without_scaling(method, beta_ratio):
    solved(
        with_columns(random_log(0, 100, 6), lambda x: x * [1, 1e9, 1, 1, 1, 1]),
        method,
        beta_ratio=beta_ratio,
    )


@both
def test_rescaling_a_column_leaves_the_predictions_unchanged(method):
    log = with_columns(random_log(0, 1000, 8), lambda x: np.c_[x, x[:, :2] > 3, x[:, 2] + 5])
    log["rewards"] += 9 * log["states"][:, 8]
    factors = np.geomspace(1e-9, 1e9, 11) * (-1) ** np.arange(11)
    rescaled = with_columns(log, lambda x: x * factors)
    a, b = (
        st.solve(x, "identity", gamma=0.9, beta_ratio=0.02, method=method) for x in (log, rescaled)
    )
    assert a.weights[8] != 0
    np.testing.assert_allclose(a.predict(log["states"]), b.predict(rescaled["states"]), atol=1e-9)


@both
def test_a_column_far_from_zero_loses_no_digits(method):
    log = with_columns(random_log(0, 200, 4), lambda x: np.round(x * 1024) / 1024)
    far = with_columns(log, lambda x: x + np.array([2.0**31, 0, 0, 0]))
    a, b = (st.solve(x, "identity", gamma=0.99, beta_ratio=0.01, method=method) for x in (log, far))
    np.testing.assert_allclose(a.weights, b.weights, atol=1e-10)


@both
@either_scaling
@pytest.mark.parametrize(("m", "k"), [(50, 1), (12, 900), (8, 8)])
@pytest.mark.parametrize("beta_ratio", [0, 0.02])
def test_extreme_shapes(method, switches, m, k, beta_ratio):
    assert (
        len(solved(random_log(0, m, k), method, 0.3, switches, beta_ratio=beta_ratio).support) <= m
    )


@both
@pytest.mark.parametrize("beta_ratio", [1, 2])
def test_beta_at_or_above_beta_max_gives_zero(method, beta_ratio):
    model = solved(random_log(0), method, switches={}, beta_ratio=beta_ratio)
    assert not model.weights.any()
    assert model.beta == beta_ratio * model.beta_max


@both
@pytest.mark.parametrize("reward", [0, -1, 0.1, 1e9])
@pytest.mark.parametrize("gamma", [0, 0.999])
def test_constant_rewards_give_the_intercept_alone(method, reward, gamma):
    log = random_log(0, 5000, ends=0) | {"rewards": np.full(5000, reward)}
    model = st.solve(log, "identity", gamma=gamma, beta_ratio=0.01, method=method)
    assert not model.weights.any()
    assert model.intercept == pytest.approx(reward / (1 - gamma), rel=1e-12)
    assert "intercept alone" in model.notes[0]


@both
@pytest.mark.parametrize("k", [10, 400])
def test_an_exact_fit_is_recovered(method, k):
    log, truth = random_log(0, 150, k), np.r_[3, -2, 1, np.zeros(k - 3)]
    log["rewards"] = (
        log["states"] - 0.5 * log["next_states"] * ~log["terminated"][:, None]
    ) @ truth
    model = solved(log, method, 0.5, beta=0)
    np.testing.assert_allclose(model.weights, truth, atol=1e-8)


@both
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6])
def test_terminal_and_truncated_steps_at_chunk_edges(tmp_path, method, rows):
    log = random_log(0, 60, 3, ends=0)
    log |= {"terminated": np.arange(60) % 6 == 2, "truncated": np.arange(60) % 6 == 5}
    store = st.write_store(tmp_path / "log.h5", log, block_rows=rows)
    model = st.solve(store, "identity", gamma=1, beta_ratio=0.1, method=method, trace=1, threads=3)
    assert Dense(log, 1, trace=1).violation(model) < 1e-9


@both
def test_a_null_direction_is_followed_at_constant_beta(method):
    log = log_with(np.array([[0, 1], [-1, 1]]), np.array([1.0, 0]))
    np.testing.assert_allclose(solved(log, method, 0.5, beta=0.5).weights, [1, 0.5])


@both
def test_the_two_state_chain_has_no_path(method):
    log = {"states": [10, 2], "next_states": [10, 10], "rewards": [1, 0]}
    with pytest.raises(st.NoFixedPointError, match="smallest beta reached is 5") as caught:
        st.solve(log, "identity", gamma=0.95, beta=2, method=method, **PLAIN)
    assert not caught.value.path.at(5).weights.any()
    rescued = st.solve(log, "identity", gamma=0.95, beta=2, l2=8, method=method, **PLAIN)
    assert rescued.weights == pytest.approx([1])


@both
def test_the_least_ridge_that_works_is_added_and_reported(method):
    log = {"states": [1.0], "next_states": [2.002], "rewards": [1.0]}  # A = -0.001
    model = st.solve(log, "identity", gamma=0.5, beta=0.5, method=method, **PLAIN)
    assert 0.001 < model.l2 <= 0.004
    assert model.weights == pytest.approx([0.5 / (model.l2 - 0.001)])
    assert "l2" in model.notes[0]
    with pytest.raises(st.NoFixedPointError):
        st.solve(log, "identity", gamma=0.5, beta=0.5, l2=0, method=method, **PLAIN)


def plain_lemke(A, b, beta):
    result = lcp_lemke(np.block([[A, -A], [-A, A]]), beta - np.r_[b, -b])
    return result.z[: len(b)] - result.z[len(b) :] if result.success else None


@both
def test_indefinite_problems_give_a_fixed_point_wherever_plain_lemke_does(method):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(150):
        k = rng.integers(1, 12)
        A, b = rng.normal(size=(k, k)) + rng.uniform(0, 2) * np.eye(k), rng.normal(size=k)
        log, beta = log_with(A, b), np.abs(b).max() * rng.uniform(0.01, 0.9)
        try:
            model = solved(log, method, 0.5, beta=beta, l2=0)
            outcomes.append(
                "fold" if model.path and (np.diff(model.path.betas) > 0).any() else "solved"
            )
        except st.NoFixedPointError as error:
            assert plain_lemke(A, b, beta) is None
            dense = Dense(log, 0.5, **PLAIN)
            assert all(dense.violation(error.path.point(i)) < 1e-8 for i in range(len(error.path)))
            outcomes.append("none")
    assert set(outcomes) == {"solved", "none"} | ({"fold"} if method == "lars" else set())


@both
def test_a_ray_is_no_ray_until_all_features_confirm_it(method):
    # The last feature starts with c = 0, so only a check of all features can find that it blocks.
    A, b = np.eye(600), np.r_[1, np.full(598, 0.45), 0]
    A[0, 0], A[0, -1], A[-1, 0] = -1, 3, -3
    assert solved(log_with(A, b), method, 0.5, beta=0.5, l2=0).support.tolist() == [0, 599]


@pytest.mark.parametrize("seed", range(10))
def test_lctd_solves_the_general_and_the_bounded_lcp(seed):
    log = random_log(seed, 200, 8)
    A, b = Dense(log, 0.9, **PLAIN).reduced()
    assert np.linalg.eigvalsh(A + A.T).min() > 0
    model = solved(log, "lctd", beta_ratio=0.1)
    w, beta = model.weights, model.beta
    np.testing.assert_allclose(w, plain_lemke(A, b, beta), atol=1e-10)

    parts = np.r_[w.clip(0), (-w).clip(0)]
    slack = beta - np.r_[b, -b] + np.block([[A, -A], [-A, A]]) @ parts
    assert slack.min() > -1e-12 and abs(slack @ parts) < 1e-12

    z = np.linalg.solve(np.linalg.inv(A), w - np.linalg.solve(A, b))
    assert (np.abs(z) <= beta + 1e-12).all()
    assert np.allclose(z[w < 0], beta) and np.allclose(z[w > 0], -beta)


@both
@pytest.mark.parametrize("beta_ratio", [0, 0.01, 0.5])
@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-11])
def test_nearly_equal_columns(method, beta_ratio, gap):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(30, 7))[:, rng.integers(7, size=60)] + gap * rng.normal(size=(30, 60))
        log = {"states": x, "next_states": np.roll(x, -1, axis=0), "rewards": rng.normal(size=30)}
        model = st.solve(log, "identity", gamma=0.9, beta_ratio=beta_ratio, method=method)
        assert Dense(log, 0.9).violation(model) < 1e-8
        assert model.l2 == 0 or beta_ratio == 0  # unpenalised, the weights can exceed float64

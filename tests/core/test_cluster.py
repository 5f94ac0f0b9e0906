"""Solves on a real cluster of worker processes on loopback, against the local result."""

import os
import signal

import numpy as np
import pytest
from oracle import random_log
from scipy.sparse import csr_array

import streamtd as st

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")

LOG = random_log(0, 4500, 3, actions=2, ends=0.01)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=3, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def write_shards(folder, log):
    return [
        st.write_store(
            folder / f"{i}.h5", {k: v[i : i + 900] for k, v in log.items()}, block_rows=400
        )
        for i in range(0, 4500, 900)
    ]


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path, LOG)


def assert_same(a, b):
    assert a.support.tolist() == b.support.tolist() != []
    assert a.beta == pytest.approx(b.beta, rel=1e-9)
    np.testing.assert_allclose(
        a.predict(LOG["states"]), b.predict(LOG["states"]), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize(
    ("call", "options"),
    [
        *(("solve", {"method": method, "beta_ratio": 0.1}) for method in ("lctd", "lars", "omp")),
        ("solve", {"method": "lstd"}),
        ("solve", {"beta_ratio": 0.1, "trace": 0.95, "target": "q", "refit": True}),
        ("solve", {"beta_ratio": 0.1, "policy": lambda states: (states[:, 0] > 0) * 1}),
        ("solve", {}),
        ("control", {"beta_ratio": 0.4, "trace": 0.5}),
        ("control", {"beta_ratio": 0.4, "method": "lspi"}),
        ("control", {"beta_ratio": 0.999, "method": "larq"}),
        ("control", {"betas": [0.3, 0.1], "max_iterations": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_every_method(client, shards, call, options):
    local, remote = (
        getattr(st, call)(shards, "identity", gamma=0.9, executor=executor, **options)
        for executor in (None, client)
    )
    assert_same(local, remote)


@pytest.mark.parametrize(
    "features",
    [
        "rbf:2,4,40",
        "tiles:4:hash=64",
        "fourier:2+poly:2",
        "rff:20+noise:20",
        pytest.param(lambda states: np.tanh(states), id="function"),
    ],
)
def test_every_kind_of_dictionary(client, shards, features):
    options = {"gamma": 0.9, "beta_ratio": 0.6}
    assert_same(
        st.solve(shards, features, **options),
        st.solve(shards, features, executor=client, **options),
    )


@pytest.mark.parametrize(("features", "form"), [("onehot", np.round), ("identity", csr_array)])
def test_discrete_and_sparse_states(client, tmp_path, features, form):
    shards = write_shards(
        tmp_path, LOG | {key: form(LOG[key]) for key in ("states", "next_states")}
    )
    local, remote = (
        st.solve(shards, features, gamma=0.9, beta_ratio=0.6, executor=e) for e in (None, client)
    )
    assert local.weights.any()
    np.testing.assert_allclose(local.weights, remote.weights, atol=1e-9)


@pytest.mark.parametrize(
    ("harm", "message"), [(os.remove, "cannot read"), (os.utime, "has changed")]
)
def test_a_shard_that_goes_or_changes_is_named(client, shards, harm, message):
    with pytest.raises(st.DataError, match=rf"{message}.*2700\.h5|2700\.h5 {message}"):
        st.solve(
            shards, "identity", gamma=0.9, beta_ratio=0.1, executor=client,
            progress=lambda _: harm(shards[3].path),
        )  # fmt: skip


def test_samples_in_memory_are_not_sent(client):
    with pytest.raises(ValueError, match="shared file system"):
        st.solve(LOG, "identity", gamma=0.9, beta=0.1, executor=client)


def test_a_worker_killed_in_mid_pass_costs_only_time(client, shards, tmp_path):
    victim, marker = next(iter(client.run(os.getpid).values())), tmp_path / "killed"

    def features(states):
        if os.getpid() == victim and marker.exists():
            os.kill(victim, signal.SIGKILL)
        return np.c_[states, states**2]

    options = {"gamma": 0.9, "beta_ratio": 0.01, "method": "lars"}
    local = st.solve(shards, features, **options)
    remote = st.solve(
        shards, features, executor=client, progress=lambda _: marker.touch(), **options
    )
    assert victim not in client.run(os.getpid).values()
    assert_same(local, remote)

"""Writing, reading and refusing stores."""

import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some
from oracle import random_log
from scipy.sparse import csr_array, issparse

import streamtd as st

FORMS = {"float32": lambda x: x.astype(np.float32), "float64": np.array, "sparse": csr_array}


def in_batches(log, size):
    return (
        {k: v[i : i + size] for k, v in log.items()} for i in range(0, len(log["rewards"]), size)
    )


def joined(store):
    batches = [
        {k: v.toarray() if issparse(v) else v for k, v in b.items()} for b in store.batches()
    ]
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


@given(
    some.integers(0, 999),
    some.integers(1, 50),
    some.integers(1, 50),
    some.sampled_from(list(FORMS)),
)
def test_batches_come_back_as_written(tmp_path, seed, size, rows, form):
    log = random_log(seed, 40, 3, actions=3, ends=0.3, weighted=True)
    log |= {"actions": np.array(["a", "bé", "ccc"])[log["actions"]], "episodes": np.arange(40) // 7}
    log |= {key: FORMS[form](log[key].clip(0)) for key in ("states", "next_states")}
    store = st.write_store(tmp_path / "log.h5", in_batches(log, size), block_rows=rows)
    found = joined(st.open_store(store.path))
    assert len(store) == 40 and found.keys() == log.keys()
    for key, values in log.items():
        np.testing.assert_array_equal(
            found[key], values.toarray() if issparse(values) else values, strict=True
        )


def test_a_generator_may_reuse_its_arrays(tmp_path):
    def batches():
        states, rewards = np.zeros((3, 2)), np.zeros(2)
        for i in range(5):
            states[:], rewards[:] = np.arange(2 * i, 2 * i + 3)[:, None], i
            yield {"states": states[:-1], "next_states": states[1:], "rewards": rewards}

    store = st.write_store(tmp_path / "log.h5", batches())
    assert joined(store)["states"][:, 0].tolist() == list(range(10))
    assert joined(store)["rewards"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert store.summary["episodes"] == 1


def test_a_chained_float32_log_takes_the_room_of_its_states_once(tmp_path):
    states = np.random.default_rng(0).random((1001, 500), np.float32)
    log = {"states": states[:-1], "next_states": states[1:], "rewards": np.ones(1000)}
    assert os.path.getsize(st.write_store(tmp_path / "log.h5", log).path) < 1.05 * states.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.r_[np.zeros(7), np.nan, 0, 0]}, "batch 1: rewards is NaN at row 17"),
        (
            {"states": np.where(np.eye(10, 4, -8), np.inf, 0)},
            "states is infinite at row 18, column 0",
        ),
        ({"next_states": csr_array(np.where(np.eye(10, 4, 3), np.nan, 1))}, "row 10, column 3"),
        ({"rewards": np.zeros(9)}, "rewards has 9 rows but states has 10"),
        ({"next_states": np.zeros((10, 3))}, "next_states has 3 columns"),
        ({"terminated": np.full(10, 0.5)}, "terminated is 0.5 at row 10"),
        ({"sample_weights": -np.ones(10)}, "cannot be negative"),
        ({"dones": np.zeros(10)}, "unknown key 'dones'"),
        ({"actions": np.zeros(10)}, "same keys"),
        ({"rewards": ["1"] * 10}, "give real numbers"),
        ({"rewards": None}, "'rewards' is missing"),
    ],
)
def test_a_bad_batch_is_named_and_the_old_store_survives(tmp_path, change, message):
    log, path = random_log(0, 10), tmp_path / "log.h5"
    st.write_store(path, log)
    before = path.read_bytes()
    with pytest.raises(st.DataError, match=message):
        st.write_store(path, [log, log | change], block_rows=4)
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["log.h5"]


def test_an_empty_log_is_refused(tmp_path):
    with pytest.raises(st.DataError, match="empty"):
        st.write_store(tmp_path / "log.h5", [])
    assert not os.listdir(tmp_path)


def test_stores_and_models_never_replace_other_files(tmp_path):
    store = st.write_store(tmp_path / "log.h5", random_log(0))
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(st.DataError, match="not a streamtd store"):
        st.write_store(notes, random_log(0))
    with pytest.raises(st.DataError, match="not a streamtd model"):
        st.solve(store, "identity", gamma=0.9, beta=0.1).save(store.path)
    assert notes.read_text() == "mine" and len(st.open_store(store.path)) == 60


def test_appending_keeps_episodes_apart(tmp_path):
    log = random_log(0, 20, ends=0) | {"episodes": np.zeros(20, int)}
    for batch in in_batches(log, 10):
        store = st.write_store(tmp_path / "log.h5", batch, append=True)
    assert store.summary["episodes"] == 2
    assert joined(store)["episodes"].tolist() == [0] * 10 + [1] * 10
    np.testing.assert_array_equal(joined(store)["next_states"], log["next_states"])
    with pytest.raises(st.DataError, match="cannot append"):
        st.write_store(store.path, random_log(0, 5, 2), append=True)


@pytest.mark.parametrize("kind", ["store", "model"])
def test_damage_anywhere_is_an_error_or_harmless(tmp_path, kind):
    log, path = random_log(0, 40, 3, actions=2), tmp_path / "file.h5"
    options = {"gamma": 0.9, "beta_ratio": 0.1, "target": "q", "method": "lars"}
    model = st.solve(st.write_store(tmp_path / "log.h5", log, block_rows=30), "identity", **options)
    model.save(path) if kind == "model" else os.rename(tmp_path / "log.h5", path)
    whole, refused = path.read_bytes(), 0
    flips = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 97)]
    for damaged in [*flips, whole[:-1], whole[:500], b""]:
        path.write_bytes(damaged)
        try:
            found = (
                st.load_model(path) if kind == "model" else st.solve(path, "identity", **options)
            )
        except st.DataError:
            refused += 1
        else:
            np.testing.assert_array_equal(
                found.predict(log["states"]), model.predict(log["states"])
            )
    assert refused > len(flips) / 3


def test_a_later_format_version_is_refused(tmp_path):
    store = st.write_store(tmp_path / "log.h5", random_log(0))
    with h5py.File(store.path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(st.DataError, match="upgrade streamtd"):
        st.open_store(store.path)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"columns": ["x", "z"]}, "name of a state column"),
        ({"actions": np.full(60, 7)}, "action labels"),
        ({"actions": None}, "hold of actions"),
        ({"states": np.ones(60), "next_states": np.ones(60), "columns": ["x"]}, "number of state"),
    ],
)
def test_shards_that_disagree_are_refused_by_name(tmp_path, other, message):
    log = random_log(0, 60, 2, actions=2) | {"columns": ["x", "y"]}
    for name, batch in (("a.h5", dict(log)), ("b.h5", log | other)):
        st.write_store(tmp_path / name, batch, columns=batch.pop("columns"))
    with pytest.raises(st.DataError, match=rf"a\.h5 and .*b\.h5 disagree on .*{message}"):
        st.solve(str(tmp_path / "*.h5"), "identity", gamma=0.9, beta=0.1)


@pytest.mark.parametrize("features", ["identity", "rbf:3@0,1"])
@pytest.mark.parametrize(("m", "k"), [(50, 700), (5000, 3)])
def test_a_flipped_bit_in_any_page_of_the_states_is_caught(tmp_path, features, m, k):
    store = st.write_store(tmp_path / "log.h5", random_log(0, m, k))
    st.solve(store, features, gamma=0.9, beta_ratio=0.9, threads=1)
    with h5py.File(store.path) as file:
        start, size = file["blocks/0/states"].id.get_offset(), file["blocks/0/states"].nbytes
    whole = store.path.read_bytes()
    for i in (start, start + size // 16 * 8, start + size - 8):
        store.path.write_bytes(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        with pytest.raises(st.DataError, match="checksum of blocks/0/states"):
            st.solve(store.path, features, gamma=0.9, beta_ratio=0.9, threads=1)

"""HDF5 and npz files in the layouts of the libraries that write them."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from logs import (
    LIMIT,
    assert_holds,
    assert_refused,
    contents,
    episodes,
    flat,
    ingested,
    without_final_states,
)
from scipy.sparse import csr_array

import streamtd as st

LOG = episodes()
FLAT = flat(LOG)
ENDS = FLAT["terminated"] | FLAT["truncated"]
D4RL = {
    "observations": FLAT["states"],
    "actions": FLAT["actions"],
    "rewards": FLAT["rewards"][:, None],
    "terminals": FLAT["terminated"].astype(np.float32),
    "timeouts": FLAT["truncated"],
}


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def save_npz(path, arrays):
    with open(path, "wb") as file:
        np.savez_compressed(file, **arrays)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.data"


@pytest.fixture(params=[save_hdf5, save_npz])
def save(request, path):
    return lambda arrays: request.param(path, arrays)


def test_the_usual_names(save, any_chunks):
    assert_holds(ingested(save(FLAT | {"states": np.asfortranarray(FLAT["states"])})), LOG)


def test_d4rl_rows_are_not_paired_across_ends(save, any_chunks):
    extras = {"infos/qpos": FLAT["states"], "metadata/policy/weight": np.ones((3, 3))}
    assert_holds(ingested(save(D4RL | extras)), without_final_states(LOG))
    assert_holds(ingested(save(D4RL | {"next_observations": FLAT["next_states"]})), LOG)


def test_d4rl_without_timeouts_needs_the_limit(save, any_chunks):
    path = save({key: values for key, values in D4RL.items() if key != "timeouts"})
    assert_refused(path, "nothing marks time limits.*--step-limit")
    assert_holds(ingested(path, step_limit=LIMIT), without_final_states(LOG))


def test_adjacent_timeouts_and_repeated_terminals(save, any_chunks):
    arrays = {
        "observations": np.arange(9.0),
        "rewards": np.ones(9),
        "timeouts": [0, 1, 1, 0, 0, 0, 1, 0, 0],
        "terminals": [0, 0, 0, 0, 1, 1, 1, 0, 0],
    }
    found = contents(ingested(save(arrays)))
    assert found["states"][:, 0].tolist() == [0, 3, 4, 5, 6, 7]
    assert found["terminated"].tolist() == [0, 0, 1, 1, 1, 0]
    assert found["truncated"].tolist() == [1, 0, 0, 0, 0, 0]
    assert found["next_states"][~found["terminated"], 0].tolist() == [1, 4, 8]


@pytest.mark.parametrize(
    ("key", "value", "pattern"),
    [
        ("observations", np.nan, r"'observations\[0\]' is blank or NaN"),
        ("rewards", np.nan, "'rewards' is blank or NaN"),
        ("actions", np.nan, "'actions' is blank or NaN"),
        ("terminals", 0.5, "'terminals' is 0.5"),
    ],
)
def test_a_bad_value_in_the_last_chunk(save, any_chunks, key, value, pattern):
    values = D4RL[key].astype(float)
    values[38] = value
    assert_refused(save(D4RL | {key: values}), f"row 38 .*{pattern}")


def test_two_candidates_for_the_state_are_not_joined(save):
    path = save(D4RL | {"obs2": FLAT["next_states"]})
    assert_refused(path, "could be the state; choose with --state")
    assert_holds(ingested(path, state="observations", next_state="obs2"), LOG)


def test_mismatched_lengths(save):
    assert_refused(save(D4RL | {"rewards": FLAT["rewards"][1:]}), "'rewards' has 39 rows but")


def test_a_cut_off_file(save):
    path = save(FLAT)
    path.write_bytes(path.read_bytes()[:-300])
    assert_refused(path, "cut off")


def test_the_unfilled_tail_of_a_buffer_is_not_data(save):
    path = save({key: np.concatenate([v, np.zeros_like(v)]) for key, v in FLAT.items()})
    assert_holds(ingested(path), LOG)
    assert st.inspect(path)["dropped"] == {"never filled, all zeros": 40}


def test_a_record_array(path):
    kinds = [(key, values.dtype, values.shape[1:]) for key, values in FLAT.items()]
    records = np.rec.fromarrays(list(FLAT.values()), dtype=kinds)
    assert_holds(ingested(save_hdf5(path, {"log": records})), LOG)


def test_d3rlpy_v1_reads_terminals_only_at_ends(path, any_chunks):
    early = FLAT["terminated"] | (np.roll(FLAT["terminated"], -1) & ~ENDS)
    arrays = D4RL | {"terminals": early, "episode_terminals": ENDS, "version": "1.0"}
    del arrays["timeouts"]
    assert_holds(ingested(save_hdf5(path, arrays)), without_final_states(LOG))


def test_d3rlpy_without_a_version_stores_rewards_a_row_later(path, any_chunks):
    arrays = {
        "observations": np.concatenate([e.observations for e in LOG]),
        "actions": np.concatenate([[*e.actions, 0] for e in LOG]),
        "rewards": np.concatenate([[0, *e.rewards] for e in LOG]),
        "terminals": np.concatenate([[0, *e.terminations] for e in LOG]),
        "episode_terminals": np.concatenate([[0, *e.flag(True)] for e in LOG]),
        "discrete_action": True,
    }
    assert_holds(ingested(save_hdf5(path, arrays)), LOG)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_d3rlpy_v2(path, any_chunks, as_tuple):
    arrays = {"version": "2.1", "columns": ["observations", "actions"], "num_episodes": len(LOG)}
    for i, e in enumerate(LOG):
        states = e.observations[:-1]
        parts = {"_0": states[:, :1], "_1": states[:, 1:]} if as_tuple else {"": states}
        arrays |= {f"observations_{i}{part}": values for part, values in parts.items()}
        arrays |= {f"actions_{i}": e.actions[:, None], f"rewards_{i}": e.rewards[:, None]}
        arrays[f"terminated_{i}"] = e.terminated
    assert_holds(ingested(save_hdf5(path, arrays)), without_final_states(LOG))


def test_stable_baselines_flags_mark_starts(path, any_chunks):
    arrays = {
        "obs": FLAT["states"],
        "actions": FLAT["actions"][:, None],
        "rewards": FLAT["rewards"],
    }
    save_npz(path, arrays | {"episode_starts": np.roll(ENDS, 1), "episode_returns": np.ones(12)})
    assert_holds(ingested(path, step_limit=LIMIT), without_final_states(LOG))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_imitation(path, any_chunks):
    arrays = {
        "obs": np.concatenate([e.observations for e in LOG]),
        "acts": FLAT["actions"],
        "rews": FLAT["rewards"],
        "infos": np.array([Trap()] * 40),
        "terminal": np.ones(len(LOG), bool),
        "indices": np.cumsum([len(e) for e in LOG])[:-1],
    }
    assert_refused(save_npz(path, arrays | {"obs": arrays["infos"]}), "'obs' is pickled")
    assert_refused(save_npz(path, arrays), "5 of 12 episodes end at exactly 5 steps")
    assert_holds(ingested(path, step_limit=LIMIT), LOG)


@pytest.mark.parametrize("ring", [{}, {"pos": 40, "full": False}, {"pos": 7, "full": True}])
def test_a_replay_buffer_of_two_environments(path, any_chunks, ring):
    logs = LOG, episodes(seed=1)
    names = {"states": "observations", "next_states": "next_observations", "truncated": "timeouts"}
    arrays = {names.get(k, k): np.stack([flat(log)[k] for log in logs], axis=1) for k in FLAT}
    arrays["dones"] = (arrays.pop("terminated") | arrays["timeouts"]).astype(np.float32)
    del arrays["episodes"]
    for key, values in arrays.items():
        padded = np.concatenate([values, np.zeros_like(values)])
        arrays[key] = np.roll(values, 7, axis=0) if ring.get("full") else padded
    assert_holds(ingested(save_npz(path, arrays | ring)), logs[0] + logs[1])


@pytest.mark.parametrize("with_next", [True, False])
def test_robomimic(path, with_next):
    arrays = {"mask/train": ["demo_0"]}
    for i, e in enumerate(LOG):
        demo = {"actions": e.actions, "rewards": e.rewards, "dones": e.terminations.astype(int)}
        demo["states"] = np.zeros((len(e), 7))
        for key, rows in [("obs", e.observations[:-1]), ("next_obs", e.observations[1:])][
            : 1 + with_next
        ]:
            demo |= {f"{key}/eef": rows[:, :1], f"{key}/object": rows[:, 1:]}
            demo[f"{key}/camera"] = np.zeros((len(e), 32, 32, 3), np.uint8)
        arrays |= {f"data/demo_{i}/{key}": values for key, values in demo.items()}
    assert_refused(save_hdf5(path, arrays), "'dones' does not say")
    store = ingested(path, step_limit=LIMIT)
    assert_holds(store, LOG if with_next else without_final_states(LOG))


@pytest.mark.parametrize("kind", ["virtual", "link", "soft link", "unwritten", "vast"])
def test_data_that_is_not_in_the_file_is_refused(path, kind):
    other = save_hdf5(path.with_name("other.h5"), FLAT)
    save_hdf5(path, {key: values for key, values in D4RL.items() if key != "observations"})
    with h5py.File(path, "a") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout((40, 2), float)
            layout[:] = h5py.VirtualSource("missing.h5", "states", (40, 2))
            file.create_virtual_dataset("observations", layout)
        elif kind == "link":
            file["observations"] = h5py.ExternalLink(other, "states")
        elif kind == "soft link":
            file["outside"] = h5py.ExternalLink(other, "/")
            file["observations"] = h5py.SoftLink("/outside/states")
        else:
            shape = (40, 2) if kind == "unwritten" else (10**12, 10**4)
            file.create_dataset("observations", shape, float, chunks=(10, 2))[:10, :2] = 1
    assert_refused(path, "'observations' .*(other files|declares the shape)")


def test_an_npz_shape_beyond_the_file_is_refused(path):
    save_npz(path, {key: values for key, values in D4RL.items() if key != "observations"})
    header = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 10**4)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("observations.npy", header.getvalue())
    assert_refused(path, "'observations' declares the shape")


def test_wide_dense_features(path):
    states = np.random.default_rng(0).random((24, 100_000), np.float32)
    store = ingested(save_hdf5(path, {"states": states, "rewards": np.ones(24)}), episode="none")
    found = contents(store)
    assert found["states"].dtype == np.float32
    np.testing.assert_array_equal(found["next_states"], states[1:])


@pytest.mark.parametrize("with_next", [True, False])
def test_wide_sparse_features(save, any_chunks, with_next):
    def wide(values):
        return csr_array(
            (values.ravel(), [5, 999_999] * len(values), 2 * np.arange(len(values) + 1))
        )

    arrays = {key: values for key, values in FLAT.items() if "states" not in key}
    for key in ("states", "next_states")[: 1 + with_next]:
        parts = ("data", "indices", "indptr", "shape")
        arrays |= {f"{key}_{part}": getattr(wide(FLAT[key]), part) for part in parts}
    found = contents(ingested(save(arrays)))
    expected = flat(LOG if with_next else without_final_states(LOG))
    going_on = ~expected["terminated"]
    assert (found["states"] != wide(expected["states"])).nnz == 0
    assert (found["next_states"][going_on] != wide(expected["next_states"][going_on])).nnz == 0


def test_wide_states_are_sorted_outside_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtd.formats.database._SORT_MEMORY", "32MB")
    states = np.random.default_rng(0).random((41, 2, 100_000), np.float32)
    arrays = {"observations": states[:-1], "next_observations": states[1:]}
    arrays |= dict.fromkeys(("actions", "rewards", "dones", "timeouts"), np.zeros((40, 2)))
    np.savez(tmp_path / "log.npz", **arrays)
    found = contents(ingested(tmp_path / "log.npz"))
    assert (found["next_states"] == np.concatenate([states[1:, 0], states[1:, 1]])).all()


def test_a_file_an_episode_with_its_final_state(tmp_path):
    folder = tmp_path / "episodes"
    folder.mkdir()
    for number, e in enumerate(LOG):
        flags = {"terminated": e.terminations, "truncated": e.truncations}
        np.savez(folder / str(number), obs=e.observations, act=e.actions, rew=e.rewards, **flags)
    assert_holds(ingested(folder), LOG)


def test_one_more_state_does_not_make_many_episodes_one(tmp_path):
    states = np.r_[FLAT["states"], FLAT["next_states"][-1:]]
    np.savez(tmp_path / "log.npz", obs=states, rew=FLAT["rewards"], terminated=FLAT["terminated"])
    assert_refused(tmp_path / "log.npz", "'obs' has 41 rows")


def test_exorl_actions_are_not_taken_to_leave_their_row(tmp_path):
    e, path = LOG[0], tmp_path / "episode.npz"
    steps = {"action": np.r_[0, e.actions], "reward": np.r_[0, e.rewards]}
    np.savez(path, observation=e.observations, discount=np.ones(len(e) + 1), **steps)
    assert_refused(path, "--action-row arriving", episode="none")
    assert_holds(ingested(path, episode="none", action_row="arriving"), [e])


def test_a_pandas_hdf5_file_is_named(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["df/block0_values"] = FLAT["states"]
    assert_refused(tmp_path / "log.h5", "pandas.*to_parquet")

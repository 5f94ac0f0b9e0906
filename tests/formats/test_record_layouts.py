"""Parquet and Arrow tables, and data sets that Minari itself writes."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import (
    LIMIT,
    assert_holds,
    assert_refused,
    contents,
    episodes,
    flat,
    ingested,
    save_csv,
    step_rows,
    transition_rows,
    without_final_states,
)

from streamtd.formats import read_states

LOG = episodes()
FLAT = flat(LOG)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.parquet"


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    return path


def test_parquet_with_nulls_for_blanks(path, any_chunks):
    assert_holds(ingested(save(path, step_rows(LOG, blank=None))), LOG)


def test_lists_and_structs(path, any_chunks):
    rows = [
        {
            "eps_id": f"{row['episode']:x}f",
            "obs": {"position": [[row["x"]]], "speed": row["y"]},
            "new_obs": {"speed": row["next_y"], "position": [[row["next_x"]]]},
            "rewards": [row["reward"]],
            "agent_id": None,
            **{key: row[key] for key in ("action", "terminated", "truncated")},
        }
        for row in transition_rows(LOG)
    ]
    store = ingested(save(path, rows))
    assert_holds(store, LOG)
    states = np.concatenate(list(read_states(path, store.space.names, 2)))
    np.testing.assert_array_equal(states, FLAT["states"])


def test_sparse_vectors(path):
    def vector(index):
        return {"size": 200_000, "indices": [index], "values": [2.0]}

    save(path, [{"s": vector(i), "r": 1.0, "sp": vector(i + 1)} for i in range(3)])
    found = contents(ingested(path))
    assert found["next_states"].shape == (3, 200_000)
    assert found["next_states"].indices.tolist() == [1, 2, 3]


def rlds_steps(episode):
    steps = len(episode)
    return [
        {
            "observation": episode.observations[t].tolist(),
            "action": [*episode.actions, 99][t],
            "reward": [*episode.rewards, 99.0][t],
            "discount": 1.0,
            "is_first": t == 0,
            "is_last": t == steps,
            "is_terminal": t == steps and episode.terminated,
        }
        for t in range(steps + 1)
    ]


def test_rlds_steps(path, any_chunks):
    rows = [step | {"invalid": False} for episode in LOG for step in rlds_steps(episode)]
    rows[6:6] = [step | {"invalid": True} for step in rlds_steps(LOG[0])]
    assert_holds(ingested(save(path, rows)), LOG)


def test_rlds_with_an_episode_a_row(path):
    assert_holds(ingested(save(path, [{"steps": rlds_steps(episode)} for episode in LOG])), LOG)


def test_rlds_episodes_marked_invalid(path):
    rows = [{"steps": rlds_steps(episode), "invalid": None} for episode in LOG]
    rows.insert(2, rows[0] | {"invalid": True})
    assert_holds(ingested(save(path, rows)), LOG)


def test_rlds_steps_as_csv(tmp_path):
    rows = [step for episode in LOG for step in rlds_steps(episode)]
    assert_holds(ingested(save_csv(tmp_path / "log.csv", rows)), LOG)


def test_imitation_as_a_hugging_face_data_set(tmp_path):
    folder = tmp_path / "rollouts"
    folder.mkdir()
    (folder / "state.json").write_text("{}")
    table = pa.Table.from_pylist(
        [
            {"obs": e.observations.tolist(), "acts": e.actions, "rews": e.rewards, "terminal": True}
            | {"infos": ["{}"] * len(e)}
            for e in LOG
        ]
    )
    with pa.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write_table(table, 5)
    assert_refused(folder, "'terminal' does not say")
    assert_holds(ingested(folder, step_limit=LIMIT), LOG)


@pytest.mark.parametrize("per_file", [1, 5])
def test_lerobot(tmp_path, per_file):
    folder = tmp_path / "robot"
    save(folder / "meta/episodes/chunk-000/file-000.parquet", [{"length": 3}])
    (folder / "meta/info.json").write_text(json.dumps({"codebase_version": "v3.0"}))
    rows = [
        {
            "observation.state": [row["x"], row["y"]],
            "observation.images.top": {"bytes": b"\xff", "path": "a.png"},
            "action": [row["action"]],
            "episode_index": row["episode"],
            "frame_index": row["step"],
            "timestamp": row["step"] / 10,
            "next.reward": row["reward"],
            "next.done": bool(row["terminated"] or row["truncated"]),
            "next.success": False,
            "index": index,
            "task_index": 0,
        }
        for index, row in enumerate(transition_rows(LOG))
    ]
    for number in {row["episode_index"] // per_file for row in rows}:
        part = [row for row in rows if row["episode_index"] // per_file == number]
        save(folder / f"data/chunk-000/file-{number}.parquet", part)
    assert_refused(folder, "'next.done' does not say")
    assert_holds(ingested(folder, step_limit=LIMIT), without_final_states(LOG))


def minari_dataset(folder, log, data_format, kind="box"):
    spaces = pytest.importorskip("gymnasium.spaces")
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def box(width):
        return spaces.Box(-np.inf, np.inf, (width,), np.float64)

    picture = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    space, observe = {
        "box": (box(2), lambda o: o),
        "discrete": (spaces.Discrete(99, start=-50), lambda o: o[:, 0].astype(int)),
        "tuple": (spaces.Tuple([box(1), box(1)]), lambda o: (o[:, :1], o[:, 1:])),
        "dict": (
            spaces.Dict([("z", box(1)), ("view", picture), ("a", spaces.Tuple([box(1)]))]),
            lambda o: {
                "a": (o[:, 1:],),
                "view": np.zeros((len(o), 32, 32, 3), "u1"),
                "z": o[:, :1],
            },
        ),
    }[kind]
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", space, spaces.Discrete(3), data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations=observe(e.observations),
            actions=e.actions,
            rewards=list(e.rewards),
            terminations=list(e.terminations),
            truncations=list(e.truncations),
        )
        for e in log
    )
    return folder


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("kind", ["box", "discrete", "tuple", "dict"])
def test_minari(tmp_path, data_format, kind):
    store = ingested(minari_dataset(tmp_path / "set", LOG, data_format, kind))
    log = episodes()
    for episode in log if kind == "discrete" else []:
        episode.observations = episode.observations[:, :1].astype(int)
    assert_holds(store, log)


def test_a_minari_arrow_episode_longer_than_a_batch(tmp_path):
    log = episodes([70_000, 2])
    assert_holds(ingested(minari_dataset(tmp_path / "set", log, "arrow")), log)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_episode_without_its_final_observation(tmp_path, data_format):
    log = episodes()
    log[10].observations = log[10].observations[:-1]
    assert_refused(minari_dataset(tmp_path / "set", log, data_format), "10.*final")


def test_a_minari_data_set_with_an_episode_missing(tmp_path):
    folder = minari_dataset(tmp_path / "set", LOG, "hdf5")
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        del file["episode_4"]
    assert_refused(folder, "holds 11 episodes, but its metadata says 12")

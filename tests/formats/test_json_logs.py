"""JSON as people save it gives the clean file's store, or a message with the cause."""

import gzip
import json

import pytest
from logs import (
    assert_holds,
    assert_refused,
    contents,
    episodes,
    flat,
    ingested,
    transition_rows,
)

from streamtd.formats.layouts import text

LOG = episodes()


def json_records(log):
    return [
        {
            "episode_id": 2**60 + row["episode"],
            "obs": {"pos": [row["x"]], 'v"); --': row["y"]},
            "next_obs": {"pos": [row["next_x"]], 'v"); --': row["next_y"]},
            "action": int(row["action"]),
            "reward": row["reward"],
            "terminated": bool(row["terminated"]),
            "truncated": row["truncated"],
            "info": {},
        }
        for row in transition_rows(log)
    ]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    "save",
    [
        lambda records: json_lines(records).encode(),
        lambda records: gzip.compress(json_lines(records).encode()),
        lambda records: json_lines(records).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda records: json.dumps(records, indent=1).encode(),
    ],
)
def test_json_with_structs(tmp_path, save):
    path = tmp_path / "it's [a] *.json"
    path.write_bytes(save(json_records(LOG)))
    assert_holds(ingested(path), LOG)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"reward": None}, "line 2000: column 'reward' is blank"),
        ({"reward": "high"}, "line 2000.*high"),
        ({"obs": {"pos": [1, 2], 'v"); --': 1}}, "line 2000: column 'obs.pos' has 2 values"),
        ({"done": True}, "'done' is missing from the first records"),
    ],
)
def test_json_faults_beyond_the_sample(tmp_path, change, pattern):
    records = json_records(episodes([4] * 500))
    records[-1] |= change
    path = tmp_path / "log.jsonl"
    path.write_text(json_lines(records))
    assert_refused(path, pattern)


def test_a_cut_off_json_line_is_named(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text(json_lines(json_records(LOG))[:-30])
    assert_refused(path, "line 40: it is not JSON")


def rllib_batches(size=7):
    arrays = flat(LOG)
    columns = {
        "eps_id": (arrays["episodes"] * 7919) % 101 + 2**60,
        "obs": arrays["states"],
        "new_obs": arrays["next_states"],
        "actions": arrays["actions"],
        "rewards": arrays["rewards"],
        "prev_rewards": -arrays["rewards"],
        "weights": arrays["rewards"],
        "terminateds": arrays["terminated"],
        "truncateds": arrays["truncated"],
    }
    return [
        {key: values[start : start + size].tolist() for key, values in columns.items()}
        for start in range(0, len(arrays["rewards"]), size)
    ]


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda batch: {"type": "SampleBatch", **batch},
        lambda batch: {"type": "MultiAgentBatch", "count": 1, "policy_batches": {"a": batch}},
    ],
)
def test_rllib_batches(tmp_path, wrap, size):
    path = tmp_path / "output.json"
    path.write_text(json_lines(map(wrap, rllib_batches(size))))
    store = ingested(path)
    assert_holds(store, LOG)
    assert "sample_weights" not in contents(store)


def test_rllib_packed_observations_are_not_unpickled(tmp_path):
    path = tmp_path / "output.json"
    packed = dict.fromkeys(("obs", "new_obs"), "BCJNGGhAyAAAAAAAAA==") | {"type": "SampleBatch"}
    path.write_text(json_lines(batch | packed for batch in rllib_batches()))
    assert_refused(path, r"output_compress_columns=\[\]")


def test_an_indented_json_record_longer_than_the_sample(tmp_path):
    log, path = episodes([4] * 800), tmp_path / "log.json"
    path.write_text(json.dumps({key: v.tolist() for key, v in flat(log).items()}, indent=4))
    assert path.stat().st_size > text._HEAD_CHARACTERS
    assert_holds(ingested(path), log)


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        ('{"s": {"0": 1, "1": 2}, "r": {"0": 1, "1": 2}}', "orient='records'"),
        ('{"columns": ["s", "r"], "index": [0], "data": [[1, 2]]}', "orient='records'"),
        ('[[{"s": 1, "r": 2}]]', "nests its records"),
        ('[\n{"s": 1, "r": 2, "sp": 3},\n]', "Malformed JSON .* record/value 3"),
    ],
)
def test_other_json_shapes_are_named(tmp_path, content, pattern):
    (tmp_path / "log.json").write_text(content)
    assert_refused(tmp_path / "log.json", pattern)

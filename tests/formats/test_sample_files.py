"""Files that other people's code wrote, against counts from independent readers."""

import json
from pathlib import Path

import numpy as np
import pytest
from logs import contents

import streamtd as st
from streamtd.cli.main import main
from streamtd.formats.options import flag

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"there is no folder {SAMPLES}")
KEYS = ("transitions", "episodes", "terminated", "truncated", "reward_sum", "state_dim")


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("minari-door", {}, (6729, 25, 0, 25, 20070.330800257812, 39)),
        ("d3rlpy-v1-cartpole", {}, (99732, 1582, 1448, 134, 99732, 4)),
        ("sb2-gail", {}, (49427, 100, 0, 100, 49427, 4)),
        ("sb2-gail", {"step_limit": 500}, (49428, 100, 1, 99, 49428, 4)),
        ("imitation-cartpole", {"step_limit": 500}, (26964, 57, 42, 15, 26964, 4)),
        ("rllib-cartpole/small.json", {"done_means": "terminated"}, (102, 3, 3, 0, 102, 4)),
        ("rllib-cartpole/large.json", {"step_limit": 200}, (4137, 21, 1, 20, 4137, 4)),
        ("coach-acrobot", {"step_limit": 500}, (9804, 30, 17, 13, -9787, 6)),
        ("cfrl", {}, (5000, 500, 0, 500, -548.6459015903199, 1)),
        ("bonsai-cartpole", {"reward": 1, "action_row": "leaving"}, (4900, 100, 0, 100, 4900, 4)),
    ],
)
def test_counts(tmp_path, capsys, name, options, counts):
    store = st.ingest(SAMPLES / name, tmp_path / "out.h5", **options)
    flags = [f"{flag(option)}={value}" for option, value in options.items()]
    with pytest.raises(SystemExit):
        main(["inspect", str(SAMPLES / name), "--json", *flags])
    for summary in (store.summary, json.loads(capsys.readouterr().out)):
        assert [summary[key] for key in KEYS] == pytest.approx(counts, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("rllib-cartpole/large.json", "20 of 21 episodes end at exactly 200 steps"),
        ("imitation-cartpole", "15 of 57 episodes end at exactly 500 steps"),
    ],
)
def test_mixed_ends_are_asked_about(name, pattern):
    with pytest.raises(st.DataError, match=pattern):
        st.inspect(SAMPLES / name)


@pytest.mark.parametrize("name", ["d3rlpy-v1-cartpole", "sb2-gail", "imitation-cartpole"])
def test_pairs_obey_the_carts_motion(tmp_path, name):
    found = contents(st.ingest(SAMPLES / name, tmp_path / "out.h5", step_limit=500))
    states, following = (found[key][~found["terminated"]] for key in ("states", "next_states"))
    np.testing.assert_allclose(following[:, 0], states[:, 0] + 0.02 * states[:, 1], atol=1e-5)
    assert ((following[:, 1] > states[:, 1]) == found["actions"][~found["terminated"]]).all()


def test_an_arriving_reward_belongs_to_the_row_before(tmp_path):
    found = contents(st.ingest(SAMPLES / "cfrl", tmp_path / "out.h5", state="state1,z1"))
    known = (found["states"][:, 1] == 0) & (found["actions"] == 1)
    np.testing.assert_allclose(found["rewards"][known], found["states"][known, 0] + 0.2)

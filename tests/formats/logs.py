"""Small logs whose true transitions are known, and ways to save and read them."""

import csv
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse import issparse, vstack

import streamtd as st


@dataclass
class Episode:
    observations: np.ndarray  # T + 1 rows
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool

    def __len__(self):
        return len(self.rewards)

    def flag(self, value):
        return (np.arange(len(self)) == len(self) - 1) & value

    @property
    def terminations(self):
        return self.flag(self.terminated)

    @property
    def truncations(self):
        return self.flag(not self.terminated)


LIMIT = 5


def episodes(lengths=(5, 3, 1, 5, 5, 2, 4, 1, 1, 5, 3, 5), seed=0):
    """Slow walks from far-apart starts. Those shorter than LIMIT terminate."""
    rng = np.random.default_rng(seed)
    return [
        Episode(
            (rng.normal(0, 9, 2) + rng.normal(0, 0.1, (steps + 1, 2)).cumsum(axis=0)).round(5),
            rng.integers(3, size=steps),
            rng.uniform(1, 2, steps).round(5),
            steps < LIMIT,
        )
        for steps in lengths
    ]


def joined(log, name):
    return np.concatenate([getattr(episode, name) for episode in log])


def flat(log):
    """The arrays of a log with one transition a row."""
    return {
        "states": np.concatenate([e.observations[:-1] for e in log]),
        "actions": joined(log, "actions"),
        "rewards": joined(log, "rewards"),
        "next_states": np.concatenate([e.observations[1:] for e in log]),
        "terminated": joined(log, "terminations"),
        "truncated": joined(log, "truncations"),
        "episodes": np.repeat(np.arange(len(log)), [len(e) for e in log]),
    }


def without_final_states(log):
    """What can be recovered where final observations were not saved."""
    shortened = [
        e if e.terminated else Episode(e.observations[:-1], e.actions[:-1], e.rewards[:-1], False)
        for e in log
    ]
    return [episode for episode in shortened if len(episode)]


def transition_rows(log):
    return [
        {
            "episode": number,
            "step": t,
            "x": e.observations[t, 0],
            "y": e.observations[t, 1],
            "action": e.actions[t],
            "reward": e.rewards[t],
            "next_x": e.observations[t + 1, 0],
            "next_y": e.observations[t + 1, 1],
            "terminated": int(e.terminations[t]),
            "truncated": int(e.truncations[t]),
        }
        for number, e in enumerate(log)
        for t in range(len(e))
    ]


def step_rows(log, action="leaving", reward="leaving", blank=""):
    """T + 1 rows an episode; the flags go with the reward."""

    def cell(values, t, side):
        t -= side == "arriving"
        return values[t] if 0 <= t < len(values) else blank

    return [
        {
            "episode": number,
            "step": t,
            "x": e.observations[t, 0],
            "y": e.observations[t, 1],
            "action": cell(e.actions, t, action),
            "reward": cell(e.rewards, t, reward),
            "terminated": cell(e.terminations.astype(int), t, reward),
            "truncated": cell(e.truncations.astype(int), t, reward),
        }
        for number, e in enumerate(log)
        for t in range(len(e) + 1)
    ]


def without(rows, *keys):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def save_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def contents(*stores):
    batches = [batch for store in stores for batch in store.batches()]
    return {
        key: (vstack if issparse(batches[0][key]) else np.concatenate)([b[key] for b in batches])
        for key in batches[0]
    }


def ingested(path, **options):
    return st.ingest(path, path.parent / "out.h5", overwrite=True, **options)


def assert_holds(store, log):
    """The store has exactly the log's transitions. A terminated step's next state is unused."""
    found, expected = contents(store), flat(log)
    for arrays in (found, expected):
        arrays["next_states"] = arrays["next_states"][~arrays["terminated"]]
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, err_msg=key)
    assert store.summary["episodes"] == len(log)


def assert_refused(path, pattern, **options):
    with pytest.raises(st.DataError, match=pattern) as caught:
        ingested(path, **options)
    assert path.name in str(caught.value)
    assert not list(path.parent.glob("*out.h5*"))

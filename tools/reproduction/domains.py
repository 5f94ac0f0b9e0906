"""The experiments' logs, and how their policies are judged."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from log_mountain_car import RandomStarts

import streamtd as st
from reproduction.output import spread
from streamtd.environments import Chain

TUNING_SEED = 100  # settings are chosen on seeds from here, and never reported on them
RUNS, MANY_RUNS = 20, 60  # the papers' number of logs, and one that pins a success rate down
CAR = {"features": "rbf:2,4,8,16,32", "gamma": 0.99, "threads": 1, "diagnostics": False}
GOAL_RECORD = ["successes", "from all ten starts", "episodes", "steps"]


class TaggedChain(Chain):
    """The chain with a random tag beside the state, so noise features differ at each visit."""

    def reset(self, *, seed=None):
        state, info = super().reset(seed=seed)
        return np.array([state, self._rng.random()]), info

    def step(self, action):
        state, *rest = super().step(action)
        return np.array([state, self._rng.random()]), *rest


def logged(env, episodes, steps, seed):
    """Random episodes, as one batch in memory."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.h5")
        st.simulate(env, episodes=episodes, max_steps=steps, seed=seed, output=path)
        batches = list(st.open_store(path).batches())
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def car_logs(seed, count, episodes=50, steps=10):
    """The first logs from this seed on that reach the goal; the others say nothing about it."""
    logs = (logged(RandomStarts(), episodes, steps, s) for s in itertools.count(seed))
    return list(itertools.islice((log for log in logs if log["terminated"].any()), count))


def chain_logs(seed, count, samples):
    return [logged(TaggedChain(), samples // 10, 10, seed + i) for i in range(count)]


def chain_problem(noise):
    """Noise has unit variance, so the RBFs are scaled to match it."""
    features = "rbf:5:low=1:high=20@0" + (f"+noise:{noise}" if noise else "")
    return CAR | {"features": features, "gamma": 0.9, "standardize": True}


def drive(model, max_steps=200):
    """Ten episodes from Gymnasium's own starts."""
    return st.simulate("MountainCar-v0", model, episodes=10, max_steps=max_steps)


def goal_record(models):
    """A policy succeeds if most of ten episodes reach the goal. The others count 200 steps."""
    runs = [drive(model) for model in models]
    shares = np.array([run.terminated.mean() for run in runs])
    steps = [run.steps.mean() for run, share in zip(runs, shares) if share > 0.5]
    counts = (f"{count}/{len(runs)}" for count in (len(steps), np.sum(shares == 1)))
    return [*counts, f"{shares.mean():.0%}", spread(steps) if steps else ""]


def chain_value(model=None):
    """The exact discounted value of the model's policy, or the best, as a mean over the states."""
    states = np.arange(1, Chain.STATES + 1)
    right = states > Chain.STATES / 2
    if model is not None:
        tagged = np.c_[np.repeat(states, 50), np.random.default_rng(0).random(50 * len(states))]
        right = model.act(tagged[:, : model.state_dim]).reshape(-1, 50).mean(axis=1)
    up = right * Chain.SUCCESS + (1 - right) * (1 - Chain.SUCCESS)
    same = np.eye(len(states))
    moves = (
        up[:, None] * same[np.minimum(states, len(states) - 1)]
        + (1 - up[:, None]) * same[np.maximum(states - 2, 0)]
    )
    return np.linalg.solve(same - 0.9 * moves, same[0] + same[-1]).mean()

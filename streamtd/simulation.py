"""Running episodes with random actions or a model's, and logging them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtd.environments import column_names, discrete_actions, opened, state_of
from streamtd.errors import DataError
from streamtd.model import Model, load_model
from streamtd.settings import require_count, require_number
from streamtd.store import write_store
from streamtd.system.atomic import replacing
from streamtd.system.container import FilePath

Batch = dict[str, np.ndarray]

_SIDE_BY_SIDE = 32  # episodes that share each call of the model
_MOST_STEPS = 1000  # in an environment with no time limit of its own


@dataclass(frozen=True, eq=False, repr=False)
class Rollouts:
    """One entry an episode in each array. Returns are not discounted."""

    returns: np.ndarray
    steps: np.ndarray
    terminated: np.ndarray

    def summary(self) -> dict[str, Any]:
        """The means over episodes. `return_error` is a standard error, which one episode lacks."""
        count = len(self.returns)
        return {
            "episodes": count,
            "transitions": int(self.steps.sum()),
            "mean_return": float(self.returns.mean()),
            "return_error": float(self.returns.std(ddof=1) / count**0.5) if count > 1 else None,
            "mean_steps": float(self.steps.mean()),
            "terminated_share": float(self.terminated.mean()),
        }

    def __repr__(self) -> str:
        return (
            f"<Rollouts: {len(self.returns):,} episodes, mean return {self.returns.mean():.4g}, "
            f"mean steps {self.steps.mean():.4g}, {self.terminated.mean():.0%} terminated>"
        )


def simulate(
    env: Any,
    model: Model | FilePath | None = None,
    *,
    episodes: int = 20,
    max_steps: int | None = None,
    epsilon: float = 0.0,
    seed: int = 0,
    output: FilePath | None = None,
    overwrite: bool = False,
) -> Rollouts:
    """Run episodes of "chain", a Gymnasium id or an environment, and return how they went.

    The actions are the model's, but random with chance `epsilon`, or all random without a model.
    `max_steps` replaces a named environment's time limit. `output` logs the transitions to a .csv
    file or to a store (.h5), and replaces a file only with `overwrite`.
    """
    require_count("episodes", episodes, 1)
    require_count("max_steps", max_steps, 1)
    require_count("seed", seed, 0)
    require_number("epsilon", epsilon, 1)
    if output is not None:
        _require_writable(output, overwrite)
    policy = load_model(model) if isinstance(model, str | os.PathLike) else model
    if policy is not None and getattr(policy, "actions", None) is None:
        raise ValueError("only a Q-function can act; give a model from control, or its path")
    outcomes = []

    def played(envs: list[Any]) -> Iterator[Batch]:
        for first in range(0, episodes, len(envs)):
            numbers = range(first, min(first + len(envs), episodes))
            games = [_Episode(one, seed, n, max_steps) for one, n in zip(envs, numbers)]
            _play(games, policy, epsilon)
            for batch in map(_Episode.batch, games):
                rewards = batch["rewards"]
                outcomes.append((rewards.sum(), len(rewards), batch["terminated"][-1]))
                yield batch

    with opened(env, min(episodes, _SIDE_BY_SIDE), max_steps) as envs:
        dim = require_match(
            envs[0], *(() if policy is None else (policy.state_dim, policy.actions))
        )
        if output is None:
            deque(played(envs), maxlen=0)
        elif str(output).lower().endswith(".csv"):
            _write_csv(output, played(envs), column_names(envs[0], dim))
        else:
            write_store(output, played(envs), columns=column_names(envs[0], dim), overwrite=True)
    return Rollouts(*map(np.array, zip(*outcomes)))


def require_match(env: Any, state_dim: int | None = None, labels: np.ndarray | None = None) -> int:
    """Refuse an environment that lacks these state columns or actions. Returns its dimension."""
    actions, dim = discrete_actions(env).tolist(), len(state_of(env.reset(seed=0)[0]))
    if state_dim not in (None, dim):
        raise DataError(
            f"the environment's observations have {dim} columns, but the logged states have "
            f"{state_dim}; give the environment that the log came from"
        )
    if labels is not None and not set(labels.tolist()) <= set(actions):
        raise DataError(
            f"the environment's actions are {actions}, but the log's are {labels.tolist()}; give "
            "the environment that the log came from, and log its actions by number"
        )
    return dim


class _Episode:
    """Its randomness depends on the seed and its number alone."""

    def __init__(self, env: Any, seed: int, number: int, max_steps: int | None) -> None:
        self.env, self.number, self.rng = env, number, np.random.default_rng([seed, number])
        own_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.limit = max_steps or own_limit or _MOST_STEPS
        self.states = [state_of(env.reset(seed=int(self.rng.integers(2**63)))[0])]
        self.actions: list[int] = []
        self.rewards: list[float] = []
        self.terminated = self.over = False

    def step(self, action: int) -> None:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.states.append(state_of(observation))
        self.actions.append(action)
        self.rewards.append(float(reward))
        self.terminated = bool(terminated)
        self.over = terminated or truncated or len(self.actions) == self.limit

    def batch(self) -> Batch:
        states, n = np.array(self.states), len(self.actions)
        last = np.arange(n) == n - 1
        return {
            "episodes": np.full(n, self.number),
            "states": states[:-1],
            "actions": np.array(self.actions),
            "rewards": np.array(self.rewards),
            "next_states": states[1:],
            "terminated": last & self.terminated,
            "truncated": last & (not self.terminated),
        }


def _play(games: list[_Episode], model: Model | None, epsilon: float) -> None:
    actions = discrete_actions(games[0].env)
    while games := [game for game in games if not game.over]:
        greedy = None if model is None else model.act(np.array([g.states[-1] for g in games]))
        for i, game in enumerate(games):
            if greedy is None or (epsilon and game.rng.random() < epsilon):
                game.step(int(actions[game.rng.integers(len(actions))]))
            else:
                game.step(int(greedy[i]))


def _require_writable(output: FilePath, overwrite: bool) -> None:
    if not str(output).lower().endswith((".csv", ".h5", ".hdf5")):
        raise ValueError(f"cannot tell a format from the name {output}; end it in .csv or .h5")
    if os.path.exists(output) and not overwrite:
        raise FileExistsError(f"{output} exists; give another name, or overwrite it (--overwrite)")


def _write_csv(path: FilePath, batches: Iterable[Batch], names: list[str]) -> None:
    ahead = [f"next_{name}" for name in names]
    header = ["episode", *names, "action", "reward", *ahead, "terminated", "truncated"]
    with replacing(path) as temporary, open(temporary, "w", newline="") as file:
        file.write(",".join(header) + "\n")
        for batch in batches:
            # NumPy spells each number with the fewest digits that its own type needs.
            cells = [(x.astype(int) if x.dtype == bool else x).astype(str) for x in batch.values()]
            file.writelines(",".join(row) + "\n" for row in np.column_stack(cells).tolist())

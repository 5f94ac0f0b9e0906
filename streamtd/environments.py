"""Environments to simulate: the papers' chain, and Gymnasium's with discrete actions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamtd.system.optional import import_extra

_COLUMNS = {
    "chain": ["state"],
    "MountainCar": ["position", "velocity"],
    "CartPole": ["position", "velocity", "angle", "angular_velocity"],
    "Acrobot": ["cos_1", "sin_1", "cos_2", "sin_2", "angular_velocity_1", "angular_velocity_2"],
}


class Chain:
    """The chain of Lagoudakis and Parr (2003), with Gymnasium's interface. It never terminates.

    The states are 1 to 20, and a step from either end earns 1. Action 0 moves left and action 1
    right, but one move in ten goes the other way.
    """

    STATES, SUCCESS = 20, 0.9
    action_space = SimpleNamespace(n=2, start=0)
    spec = SimpleNamespace(name="chain", max_episode_steps=100)

    def reset(self, *, seed: int | None = None) -> tuple[int, dict]:
        self._rng = np.random.default_rng(seed)
        self._state = int(self._rng.integers(1, self.STATES + 1))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        reward = float(self._state in (1, self.STATES))
        right = (action == 1) == (self._rng.random() < self.SUCCESS)
        self._state = min(max(self._state + (1 if right else -1), 1), self.STATES)
        return self._state, reward, False, False, {}

    def close(self) -> None:
        pass


@contextmanager
def opened(env: Any, copies: int, max_steps: int | None = None) -> Iterator[list[Any]]:
    """Copies of a named environment, closed afterwards, or the caller's own one, left open."""
    if not isinstance(env, str):
        if not all(hasattr(env, name) for name in ("reset", "step", "action_space")):
            raise ValueError(
                f"env is a {type(env).__name__}; give 'chain', a Gymnasium id such as "
                "'MountainCar-v0', or an environment"
            )
        yield [env]
        return
    made = [Chain() if env == "chain" else _gymnasium(env, max_steps) for _ in range(copies)]
    try:
        yield made
    finally:
        for one in made:
            one.close()


def discrete_actions(env: Any) -> np.ndarray:
    space = env.action_space
    if not (hasattr(space, "n") and hasattr(space, "start")):
        raise ValueError(
            f"the environment's actions are {space}, and a greedy policy needs discrete ones; "
            "use an environment with a Discrete action space"
        )
    return int(space.start) + np.arange(space.n)


def state_of(observation: Any) -> np.ndarray:
    """An observation's numbers, as a new vector. A discrete observation is one column."""
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation))
    if isinstance(observation, tuple):
        return np.concatenate([state_of(part) for part in observation])
    return np.array(observation).ravel()


def column_names(env: Any, dim: int) -> list[str]:
    known = _COLUMNS.get(getattr(getattr(env, "spec", None), "name", ""), [])
    return known if len(known) == dim else [f"state_{column}" for column in range(dim)]


def _gymnasium(name: str, max_steps: int | None) -> Any:
    gymnasium = import_extra("gymnasium", "gym", f"simulating {name}")
    try:
        return gymnasium.make(name, max_episode_steps=max_steps)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(
            f"cannot make the environment {name!r}: {str(error).rstrip('.')}; give 'chain' or a "
            "Gymnasium id such as 'MountainCar-v0'"
        ) from None

"""Logs of problems whose true values are known exactly. Nothing here imports streamtd."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

TEST_STATES = 2000
HEADING = (np.arange(20) >= 10).astype(int)  # the action towards the chain's nearer end


class Known(NamedTuple):
    """A log, the arguments of `solve` for it, and the truth on fresh states and at the starts."""

    log: dict[str, np.ndarray]
    arguments: dict[str, Any]
    states: np.ndarray
    values: np.ndarray
    start_value: float

    def error(self, model: Any) -> float:
        """The root mean square error of the model's values."""
        return float(np.sqrt(np.mean((model.predict(self.states) - self.values) ** 2)))


def noisy_chain(rng: np.random.Generator, rows: int) -> Known:
    """The papers' 20-state chain, paid at both ends, seen through 5 RBFs and 200 noise columns."""
    moves, rewards = _chain_moves(20), np.zeros((20, 1))
    rewards[[0, -1]] = 1
    outwards = np.where(np.arange(20)[:, None] < 10, moves[:, 0], moves[:, 1])
    mixed = (0.6 * outwards + 0.4 * moves.mean(axis=1))[:, None]

    observe = partial(_bumps_and_noise, rng)
    return _finite(rng, rows, mixed, rewards, 0.9, "identity", noise=0.3, observe=observe)


def random_mdp(rng: np.random.Generator, rows: int) -> Known:
    """100 states with 5 successors each, a tenth of them paid, and one feature a state."""
    moves = _random_moves(rng, 100, 1, 5)
    rewards = rng.normal(0, 3, (100, 1)) * (rng.permutation(100) < 10)[:, None]
    return _finite(rng, rows, moves, rewards, 0.95, "onehot", noise=1.0)


def episodic_chain(rng: np.random.Generator, rows: int) -> Known:
    """A random walk over 19 states that ends off either side, paid -1 a step, with gamma = 1."""
    moves = 0.5 * (np.eye(19, k=1) + np.eye(19, k=-1))[:, None]
    return _finite(rng, rows, moves, -np.ones((19, 1)), 1.0, "rbf:2,4,8,16", limit=None)


def off_policy_chain(
    rng: np.random.Generator, rows: int, features: str = "rbf:2,4,8,16", pay: Any = 1, **more: Any
) -> Known:
    """The Q-function of heading for the chain's nearer end, from a log of random actions."""
    rewards = np.zeros((20, 2))
    rewards[[0, -1]] = pay
    moves = _chain_moves(20)
    return _finite(rng, rows, moves, rewards, 0.9, features, noise=0.5, policy=HEADING, **more)


def off_policy_chain_values(pay: np.ndarray) -> np.ndarray:
    """Its (20, 2) true values, for the (ends, actions) mean rewards `pay`."""
    rewards = np.zeros((20, 2))
    rewards[[0, -1]] = pay
    return _action_values(_chain_moves(20), rewards, 0.9, HEADING)


def off_policy_noisy_chain(rng: np.random.Generator, rows: int) -> Known:
    """The same, seen through the state's number, 5 RBFs and 200 noise columns."""
    return off_policy_chain(
        rng, rows, "identity", observe=lambda states: np.c_[states, _bumps_and_noise(rng, states)]
    )


def off_policy_mdp(rng: np.random.Generator, rows: int) -> Known:
    """The Q-function of a fixed policy over 40 states and 3 actions, a fifth of them paid."""
    moves = _random_moves(rng, 40, 3, 4)
    rewards = rng.normal(0, 3, (40, 3)) * (rng.random((40, 3)) < 0.2)
    policy = rng.integers(3, size=40)
    return _finite(rng, rows, moves, rewards, 0.9, "onehot", noise=1.0, policy=policy)


def continuous_walk(rng: np.random.Generator, rows: int) -> Known:
    """A reflecting walk on the unit square, paid by cosines, which a step only scales down."""
    gamma, step, length = 0.95, 0.1, 50
    waves = np.pi * np.array([(1, 0), (1, 1), (0, 2), (3, 1), (2, 4), (6, 0)])
    heights = rng.normal(size=len(waves))
    gains = 1 / (1 - gamma * np.exp(-0.5 * step**2 * (waves**2).sum(axis=1)))

    def cosines(states: np.ndarray) -> np.ndarray:
        return np.cos(states[:, None] * waves).prod(axis=2)

    steps = rng.normal(0, step, (rows // length, length + 1, 2))
    steps[:, 0] = 0.5 * rng.random((len(steps), 2))  # episodes start in one quarter
    visited = 1 - np.abs(steps.cumsum(axis=1) % 2 - 1)
    states = visited[:, :-1].reshape(-1, 2)
    log = {
        "states": states,
        "rewards": cosines(states) @ heights + rng.normal(size=len(states)),
        "next_states": visited[:, 1:].reshape(-1, 2),
    }
    fresh, arguments = rng.random((TEST_STATES, 2)), {"features": "rbf:2,4,8,16", "gamma": gamma}
    start_value = np.sinc(0.5 * waves / np.pi).prod(axis=1) @ (heights * gains)
    return Known(log, arguments, fresh, cosines(fresh) @ (heights * gains), start_value)


def one_long_episode(rng: np.random.Generator, rows: int) -> Known:
    """300 autoregressive columns, 10 of which are paid for."""
    gamma, memory = 0.9, rng.uniform(0, 0.9, 300)
    paid = rng.normal(size=300) * (np.arange(300) < 10)
    visited = rng.normal(size=(rows + 1, 300))
    for t in range(rows):
        visited[t + 1] = memory * visited[t] + np.sqrt(1 - memory**2) * visited[t + 1]
    rewards = visited[:-1] @ paid + rng.normal(0, 2, rows)
    log = {"states": visited[:-1], "rewards": rewards, "next_states": visited[1:]}
    fresh, weights = rng.normal(size=(TEST_STATES, 300)), paid / (1 - gamma * memory)
    arguments = {"features": "identity", "gamma": gamma}
    return Known(log, arguments, fresh, fresh @ weights, visited[0] @ weights)


PROBLEMS = (
    noisy_chain,
    random_mdp,
    episodic_chain,
    continuous_walk,
    off_policy_mdp,
    off_policy_chain,
    off_policy_noisy_chain,
    one_long_episode,
)


def _bumps_and_noise(rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
    bumps = np.exp(-0.5 * ((states[:, None] - np.linspace(0, 19, 5)) / 4) ** 2)
    return np.c_[bumps, rng.normal(size=(len(states), 200))]


def _random_moves(rng: np.random.Generator, n: int, actions: int, successors: int) -> np.ndarray:
    moves = np.zeros((n, actions, n))
    for row in moves.reshape(-1, n):
        row[rng.choice(n, successors, replace=False)] = rng.dirichlet(np.ones(successors))
    return moves


def _chain_moves(n: int) -> np.ndarray:
    """(states, actions, next states): a step left or right, which goes astray one time in ten."""
    left, right = (np.eye(n)[np.clip(np.arange(n) + way, 0, n - 1)] for way in (-1, 1))
    return np.stack([0.9 * left + 0.1 * right, 0.1 * left + 0.9 * right], axis=1)


def _action_values(
    moves: np.ndarray, rewards: np.ndarray, gamma: float, policy: np.ndarray
) -> np.ndarray:
    followed = np.arange(len(policy)), policy
    v = np.linalg.solve(np.eye(len(policy)) - gamma * moves[followed], rewards[followed])
    return rewards + gamma * moves @ v


def _finite(
    rng: np.random.Generator,
    rows: int,
    moves: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    features: str,
    noise: float = 0.0,
    limit: int | None = 25,
    observe: Callable[[np.ndarray], np.ndarray] = lambda states: states[:, None].astype(float),
    policy: np.ndarray | None = None,
) -> Known:
    """Episodes of random actions from uniform starts. What `moves` lacks of 1 ends an episode."""
    n, actions = rewards.shape
    chosen = np.zeros(n, int) if policy is None else policy
    q = _action_values(moves, rewards, gamma, chosen)
    v = q[np.arange(n), chosen]
    visited, steps, cumulative = [], [], moves.cumsum(axis=2)
    while len(steps) < rows:
        visited.append(rng.integers(n))
        for age in range(1, (limit or 10**9) + 1):
            action = rng.integers(actions)
            after = int(cumulative[visited[-1], action].searchsorted(rng.random()))
            steps.append((len(visited) - 1, action, after == n, after < n and age == limit))
            visited.append(min(after, n - 1))
            if after == n:
                break
    at, taken, terminated, truncated = map(np.array, zip(*steps))
    states = np.array(visited)
    seen = observe(states)
    log = {
        "states": seen[at],
        "rewards": rewards[states[at], taken] + noise * rng.normal(size=len(at)),
        "next_states": seen[at + 1],
        "terminated": terminated,
        "truncated": truncated,
    }
    fresh, arguments = rng.choice(states[at], TEST_STATES), {"features": features, "gamma": gamma}
    if policy is None:
        return Known(log, arguments, observe(fresh), v[fresh], v.mean())
    arguments["policy"] = lambda states: chosen[states[:, 0].astype(int)]
    return Known(log | {"actions": taken}, arguments, observe(fresh), q[fresh], v.mean())

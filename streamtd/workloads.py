"""Synthetic logs of any size, as lazy streams of batches, for profiling and benchmarks."""

from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter

Batches = Iterator[dict[str, np.ndarray]]

_BUMPS = 40


def dense(m: int, k: int, gamma: float, seed: int = 0, signals: int = 150) -> Batches:
    """One trajectory of k float32 columns of unit variance, of which some carry the value.

    Neighbouring columns have correlation 0.6, and consecutive rows 0.5.
    """
    rng = np.random.default_rng(seed)
    count = min(signals, k)
    signal = rng.choice(k, count, replace=False)
    weights = rng.choice([-1, 1], count) * rng.uniform(0.2, 1, count)
    state = np.zeros((1, k), np.float32)
    for n in _batch_sizes(m, max(5_000_000 // k, 1)):
        noise = lfilter([0.8], [1, -0.6], rng.standard_normal((n, k), np.float32))
        moved, _ = lfilter([np.sqrt(0.75)], [1, -0.5], noise, axis=0, zi=0.5 * state)
        visited = np.concatenate([state, moved], dtype=np.float32)
        values, state = visited[:, signal] @ weights, visited[-1:]
        yield _batch(visited, values[:-1] - gamma * values[1:] + rng.normal(0, 3, n))


def walk(m: int, seed: int = 0) -> Batches:
    """A random walk that bounces around the unit square, paid by 40 bumps, broad to very narrow."""
    rng = np.random.default_rng(seed)
    centres = rng.random((_BUMPS, 2))
    widths = np.geomspace(0.2, 0.003, _BUMPS)
    heights = rng.choice([-1, 1], _BUMPS) / np.sqrt(5 * widths)
    unfolded = np.full((1, 2), 0.5)
    for n in _batch_sizes(m, 2**16):
        unfolded = np.cumsum(np.r_[unfolded[-1:], rng.normal(0, 0.05, (n, 2))], axis=0)
        visited = 1 - np.abs(unfolded % 2 - 1)
        x, y = visited[:-1].T.copy()
        rewards = rng.normal(0, 0.1, n)
        for (x0, y0), width, height in zip(centres, widths, heights):
            exponents = ((x - x0) ** 2 + (y - y0) ** 2) / (-2 * width**2)
            rewards += height * np.exp(np.maximum(exponents, -50))  # exp is slow to underflow
        yield _batch(visited, rewards)


def _batch_sizes(m: int, most: int) -> Iterator[int]:
    return (min(most, m - start) for start in range(0, m, most))


def _batch(visited: np.ndarray, rewards: np.ndarray) -> dict[str, np.ndarray]:
    return {"states": visited[:-1], "rewards": rewards, "next_states": visited[1:]}

"""Logs and checks that the control tests share."""

import numpy as np
from oracle import Dense, greedy_chances, random_log

GAMMA = 0.6


def small_log(seed=0, **keywords):
    return random_log(seed, **{"m": 120, "k": 4, "actions": 3} | keywords)


def greedy_oracle(log, model):
    """The dense problem of the model's own greedy policy."""
    chances = greedy_chances(model, log["next_states"])
    return Dense(log, model.gamma, trace=model.trace, chances=chances)


def greedy_violation(log, model):
    dense = greedy_oracle(log, model)
    return (dense.shared_violation if model.shared else dense.violation)(model, model.beta_max)


def points(model):
    return [model.path.point(number) for number in range(len(model.path))]


def assert_same(a, b):
    np.testing.assert_allclose([a.beta, a.l2], [b.beta, b.l2], rtol=1e-9)
    np.testing.assert_allclose(a.weights, b.weights, atol=1e-7)
    np.testing.assert_allclose(a.intercepts, b.intercepts, atol=1e-7)


def tabular_log(successors, rewards, terminal=None):
    """Each state and action once for each of its (states, actions, outcomes) successors."""
    states, actions, _ = np.indices(successors.shape).reshape(3, -1)
    return {
        "states": states[:, None] * 1.0,
        "actions": actions,
        "rewards": rewards[states, actions],
        "next_states": successors.reshape(-1, 1) * 1.0,
        "terminated": successors.ravel() == terminal,
    }


def value_iteration(successors, rewards, gamma):
    q = np.zeros(rewards.shape)
    for _ in range(500):
        q = rewards + gamma * q.max(axis=1)[successors].mean(axis=2)
    return q

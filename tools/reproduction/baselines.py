"""Dense NumPy references for a log in memory."""

from dataclasses import replace

import numpy as np

import streamtd as st


def template(log, problem):
    """The problem's model at beta_max, which knows the dictionary and `beta_max`."""
    return st.control(log, beta_ratio=1, **problem)


def state_features(model, log):
    every = np.arange(model.dictionary.size)
    return [model.dictionary.columns(log[key], every) for key in ("states", "next_states")]


def by_action(features, actions, count):
    """Q's features: one block an action."""
    return (np.eye(count)[actions][:, :, None] * features[:, None, :]).reshape(len(actions), -1)


def ridge_lspi(log, problem, l2, rounds=20):
    """LSPI over ridge LSTD solved in its m × m dual form for speed.

    It keeps the round after which the fewest greedy actions change.
    """
    model = template(log, problem)
    here, ahead = state_features(model, log)
    scale = here.std(axis=0) if problem.get("standardize") else 1.0
    here, ahead, m, count = here / scale, ahead / scale, len(here), len(model.actions)
    taken, discount = np.eye(count)[log["actions"]], model.gamma * ~log["terminated"][:, None]
    own, onward = (here @ here.T) * (taken @ taken.T) + m * l2 * np.eye(m), ahead @ here.T
    greedy, iterates = np.zeros(m, int), []
    for _ in range(rounds):
        chosen = discount * np.eye(count)[greedy]
        system = np.block(
            [[own - onward * (chosen @ taken.T), taken - chosen], [taken.T, np.zeros((count,) * 2)]]
        )
        size = m + count * problem.get("intercept", True)  # the border is the intercepts'
        solution = np.zeros(m + count)
        solution[:size] = np.linalg.solve(
            system[:size, :size], np.pad(log["rewards"], (0, size - m))
        )
        dual, intercepts = solution[:m], solution[m:]
        weights = (taken.T * dual) @ here
        greedy, before = (ahead @ weights.T + intercepts).argmax(axis=1), greedy
        iterates.append((np.count_nonzero(greedy != before), weights / scale, intercepts))
        if not iterates[-1][0]:
            break
    _, weights, intercepts = min(iterates, key=lambda iterate: iterate[0])
    support = np.arange(weights.size)
    return replace(model, support=support, coefficients=weights.ravel(), intercepts=intercepts)


class DenseQ:
    """A log's Q features in full, for a problem with no intercept and no scaling."""

    def __init__(self, log, model):
        self.rewards, self.gamma, self.count = log["rewards"], model.gamma, len(model.actions)
        here, ahead = state_features(model, log)
        self.phi = by_action(here, log["actions"], self.count)
        self.ahead = ahead * ~log["terminated"][:, None]

    def greedy_ahead(self, weights):
        actions = (self.ahead @ weights.reshape(self.count, -1).T).argmax(axis=1)
        return by_action(self.ahead, actions, self.count)

    def violation(self, ahead, weights, beta, l2=0.0):
        """The worst breach of the fixed-point conditions, in beta_max."""
        errors = self.rewards + (self.gamma * ahead - self.phi) @ weights
        c = errors @ self.phi / len(errors) - l2 * weights
        breaches = np.where(weights, np.abs(c - beta * np.sign(weights)), np.abs(c) - beta)
        return breaches.max() / np.abs(self.rewards @ self.phi / len(errors)).max()

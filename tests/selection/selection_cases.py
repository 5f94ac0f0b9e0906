"""Logs, and dense references for folds and estimates. They share no code with streamtd."""

import numpy as np
import oracle
from scipy.stats import t as student

GAMMA = 0.8
CASES = {  # the log's options, and those of solve
    "v": ({}, {}),
    "few episodes": ({"ends": 0.02}, {}),
    "weights and a trace": ({"weighted": True}, {"trace": 0.6}),
    "no intercept": ({}, {"intercept": False}),
    "logged q": ({"actions": 2}, {"target": "q", "trace": 0.5}),
    "given q": ({"actions": 2}, {"policy": lambda states: mixture(states)}),
}


def mixture(states):
    first = 1 / (1 + np.exp(states[:, 0]))
    return np.c_[first, 1 - first]


def episodes_of(log):
    return np.cumsum(~np.array(oracle.chain_links(log))) - 1


def groups_of(log, by_episode, by_rows):
    episodes, m = episodes_of(log), len(log["rewards"])
    return episodes % by_episode if episodes[-1] >= 19 else np.arange(m) * by_rows // m


class Rows:
    """Every row's features, differences, trace and weight, with the intercepts last."""

    def __init__(self, log, target=None, policy=None, trace=0.0, intercept=True):
        m = len(log["rewards"])
        self.log, self.weights = log, np.array(log.get("sample_weights", np.ones(m)))
        self.taken = chances = self.at_start = np.ones((m, 1))
        if target or policy:
            self.taken = np.eye(2)[log["actions"]]
            chances = policy(log["next_states"]) if policy else oracle.logged_chances(log)
            self.at_start = policy(log["states"]) if policy else self.taken
            self.weights[~log["terminated"] & ~chances.any(axis=1)] = 0
        self.off_policy = policy is not None
        self.intercept, self.k = intercept, log["states"].shape[1] * chances.shape[1]
        self.phi = self.spread(log["states"], self.taken)
        ahead = self.spread(log["next_states"], chances) * ~log["terminated"][:, None]
        self.difference, self.z = self.phi - GAMMA * ahead, self.phi.copy()
        self.decay = GAMMA * trace * np.array(oracle.chain_links(log))
        self.decay[1:] *= (chances[:-1] * self.taken[1:]).sum(axis=1)
        for t in range(1, m):
            self.z[t] += self.decay[t] * self.z[t - 1]

    def spread(self, states, actions):
        blocks = (actions[:, :, None] * states[:, None]).reshape(len(states), -1)
        return np.c_[blocks, actions] if self.intercept else blocks

    def system(self, rows):
        left = self.z.T * (self.weights * rows / (self.weights @ rows))
        return left @ self.difference, left @ self.log["rewards"]

    def with_signs(self, rows, signs, beta):
        """The weights, with the intercepts, at which c is beta times the signs on their support."""
        (a, b), w = self.system(rows), np.zeros(self.phi.shape[1])
        signs = np.r_[signs, np.zeros(len(w) - self.k)]
        on = (signs != 0) | (np.arange(len(w)) >= self.k)
        w[on] = np.linalg.solve(a[on][:, on], b[on] - beta * signs[on])
        return w

    def lasso(self, rows, beta):
        """By coordinate steps, and then exactly on the signs that they find."""
        (a, b), w = self.system(rows), np.zeros(self.phi.shape[1])
        for _ in range(300):
            before = w.copy()
            for j in range(len(w)):
                c = b[j] - a[j] @ w + a[j, j] * w[j]
                w[j] = np.sign(c) * max(abs(c) - beta * (j < self.k), 0) / a[j, j]
            if np.abs(w - before).max() < 1e-8:
                return self.with_signs(rows, np.sign(w[: self.k]), beta)
        raise AssertionError("coordinate steps did not converge")

    def scores(self, folds, candidates):
        """`candidates[i][f]` holds the weights of candidate i without fold f."""
        own = np.array(candidates)[:, folds]
        values, share = (own * self.phi).sum(axis=2).T, self.weights / self.weights.sum()
        errors = (share * (self.log["rewards"] - (own * self.difference).sum(axis=2))).T
        for t in range(len(folds) - 1, 0, -1):
            errors[t - 1] += self.decay[t] * errors[t]
        for fold in range(5):
            values[folds == fold] -= np.average(values[folds == fold], 0, share[folds == fold])
        c, g = values.T * share @ values, values.T @ errors
        damped = c + 0.1 * np.trace(c) / len(c) * np.eye(len(c))
        return np.diag(g.T @ np.linalg.solve(damped, g)) + errors.sum(axis=0) ** 2

    def biased(self, candidates):
        """Whether each candidate is over half a jackknife standard error from a later one."""
        values, share = np.array(candidates) @ self.phi.T, self.weights / self.weights.sum()
        means = values.mean(axis=1)
        errors = np.sqrt(4 / 5 * ((values - means[:, None]) ** 2).sum(axis=1) @ share)
        return [
            any(
                np.sqrt((means[i] - means[j]) ** 2 @ share) > errors[j] / 2
                for j in range(i + 1, len(means))
            )
            for i in range(len(means))
        ]

    def estimate(self, model):
        """The value of LSTD on the model's support, its margin, and the model's own value."""
        log, everything = self.log, np.ones(len(self.weights))
        own = np.r_[model.weights.ravel(), model.intercepts][: self.phi.shape[1]]
        w, on = self.with_signs(everything, np.sign(own[: self.k]), 0), own != 0
        starts = ~np.array(oracle.chain_links(log))
        share = log.get("sample_weights", everything)[starts]
        share, first = share / share.sum(), self.spread(log["states"], self.at_start)[starts]
        value, uncorrected = share @ first @ w, share @ first @ own
        a = np.linalg.solve(self.system(everything)[0][on][:, on].T, share @ first[:, on])
        errors = self.weights / self.weights.sum() * (log["rewards"] - self.difference @ w)
        of_weights = np.bincount(groups_of(log, 256, 32), self.z[:, on] @ a * errors)
        of_starts = share * (first @ w - value)
        if len(of_starts) >= 20:
            widening = abs(value - uncorrected) * self.off_policy
            return value, margin(of_weights + of_starts) + widening, uncorrected
        both = np.hypot(margin(of_weights), margin(of_starts))
        return value, both + abs(value - uncorrected), uncorrected


def margin(pulls):
    n = len(pulls)
    return student.ppf(0.975, n - 1) * np.std(n * pulls, ddof=1) / np.sqrt(n)


def rows_of(log, start, stop):
    return {key: values[start:stop] for key, values in log.items()}

"""A dense reference for the L1-regularised TD problem. It shares no code with streamtd."""

import itertools

import numpy as np


def chain_links(log):
    """For each row, whether it is the next step of the row before it."""
    m = len(log["rewards"])
    ended = log.get("terminated", np.zeros(m, bool)) | log.get("truncated", np.zeros(m, bool))
    episodes = log.get("episodes", np.zeros(m))
    return [
        t > 0
        and not ended[t - 1]
        and episodes[t] == episodes[t - 1]
        and np.array_equal(log["states"][t], log["next_states"][t - 1])
        for t in range(m)
    ]


def logged_chances(log):
    """One-hot next actions from the following row; all zero where there is none."""
    labels = np.unique(log["actions"])
    chances = np.zeros((len(log["rewards"]), len(labels)))
    for t, linked in enumerate(chain_links(log)):
        if linked:
            chances[t - 1] = labels == log["actions"][t]
    return chances


class Dense:
    """A and b in full, with the intercepts last. `chances` makes it a Q-function's problem."""

    def __init__(
        self, log, gamma, *, features=None, intercept=True, standardize=True, trace=0, chances=None
    ):  # fmt: skip
        phi, ahead = (np.asarray(log[key], float) for key in ("states", "next_states"))
        if features is not None:
            phi, ahead = features(phi), features(ahead)
        m, k = phi.shape
        terminated = log.get("terminated", np.zeros(m, bool))
        weights = np.array(log.get("sample_weights", np.ones(m)), float)
        if chances is None:
            taken = chances = np.ones((m, 1))
        else:
            taken = (log["actions"][:, None] == np.unique(log["actions"])).astype(float)
            weights[~terminated & ~chances.any(axis=1)] = 0
        weights /= weights.sum()
        scale = np.ones(k)
        if standardize:
            varies = np.ptp(phi[weights > 0], axis=0) > 0
            scale[varies] = np.sqrt(weights @ (phi - weights @ phi) ** 2)[varies]
        self.scale = np.tile(scale, taken.shape[1])
        self.k = len(self.scale)

        def spread(values, actions):
            blocks = (actions[:, :, None] * values[:, None, :]).reshape(m, -1) / self.scale
            return np.c_[blocks, actions] if intercept else blocks

        left, right = spread(phi, taken), spread(ahead, chances) * ~terminated[:, None]
        z = left.copy()
        for t, linked in enumerate(chain_links(log) if trace else []):
            if linked:
                z[t] += gamma * trace * (chances[t - 1] @ taken[t]) * z[t - 1]
        self.A = (z.T * weights) @ (left - gamma * right)
        self.b = (z.T * weights) @ log["rewards"]
        self.beta_max = np.abs(self.reduced()[1]).max()

    def reduced(self):
        """A and b with the intercepts eliminated."""
        k, A, b = self.k, self.A, self.b
        across = A[:k, k:] @ np.linalg.inv(A[k:, k:])
        return A[:k, :k] - across @ A[k:, :k], b[:k] - across @ b[k:]

    def c(self, model):
        w = np.r_[model.weights.ravel() * self.scale, model.intercepts][: len(self.b)]
        return self.b - self.A @ w - model.l2 * w * (np.arange(len(w)) < self.k)

    def violation(self, model, unit=None):
        w, c = model.weights.ravel(), self.c(model)
        on = np.abs(c[: self.k] - model.beta * np.sign(w))[w != 0]
        off = np.abs(c[: self.k])[w == 0] - model.beta
        return np.r_[on, off, np.abs(c[self.k :])].max() / (unit or self.beta_max)

    def shared_violation(self, model, unit):
        """The same for the actions' own weights and their shared ones, which needs a ridge."""
        total, beta, l2 = (
            model.weights * self.scale.reshape(model.weights.shape),
            model.beta,
            model.l2,
        )
        low, high = np.minimum(total.min(axis=0), 0), np.maximum(total.max(axis=0), 0)
        for _ in range(200):  # bisect for the split that has the least penalty
            u = (low + high) / 2
            slope = beta * (np.sign(u) - np.sign(total - u).sum(axis=0))
            rising = slope + l2 * (u - (total - u).sum(axis=0)) > 0
            low, high = np.where(rising, low, u), np.where(rising, u, high)
        w, residuals = np.vstack([total - u, u]), self.c(model)
        own = residuals[: self.k].reshape(total.shape) + l2 * total
        c = np.vstack([own, own.sum(axis=0)]) - l2 * w
        breaches = np.where(np.abs(w) > 1e-12, np.abs(c - beta * np.sign(w)), np.abs(c) - beta)
        return np.r_[breaches.ravel(), np.abs(residuals[self.k :])].max() / unit

    def support_residual(self, model):
        """The largest |c| on the support and the intercepts, which LSTD makes zero."""
        c = np.abs(self.c(model))
        return np.r_[0, c[: self.k][model.weights.ravel() != 0], c[self.k :]].max() / self.beta_max

    def fixed_points(self, beta, l2=0.0):
        """Every isolated fixed point, in raw units, by trying all sign patterns."""
        A, b = self.reduced()
        A, found = A + l2 * np.eye(self.k), []
        for pattern in itertools.product((-1, 0, 1), repeat=self.k):
            signs = np.array(pattern)
            on, w = signs != 0, np.zeros(self.k)
            if on.any() and np.linalg.cond(A[on][:, on]) > 1e10:
                continue
            w[on] = np.linalg.solve(A[on][:, on], b[on] - beta * signs[on])
            if (w * signs >= 0).all() and (np.abs(b - A @ w) <= beta + 1e-9 * self.beta_max).all():
                found.append(w / self.scale)
        return found


def greedy_chances(model, next_states):
    """One-hot greedy actions, with near ties going to the lowest."""
    q = model.predict(next_states)
    best = q.max(axis=1, keepdims=True)
    return np.eye(q.shape[1])[(q >= best - 1e-12 * np.abs(best)).argmax(axis=1)]


def random_log(seed, m=60, k=4, actions=0, ends=0.1, weighted=False):
    """Episodes of a noisy linear walk, with terminations, truncations and unmarked jumps."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(4, m, p=[1 - ends, ends / 2, ends / 4, ends / 4])
    states, next_states = np.empty((m, k)), np.empty((m, k))
    for t in range(m):
        states[t] = next_states[t - 1] if t and not kind[t - 1] else rng.normal(size=k)
        next_states[t] = 0.4 * states[t] + rng.normal(size=k)
    log = {
        "states": states,
        "next_states": next_states,
        "rewards": states[:, : min(k, 3)].sum(axis=1) + rng.normal(size=m),
        "terminated": kind == 1,
        "truncated": kind == 2,
    }
    if actions:
        log["actions"] = rng.integers(actions, size=m)
        log["rewards"] += states[:, 0] * (log["actions"] - 1)
    if weighted:
        log["sample_weights"] = rng.uniform(0.1, 3, m)
    return log

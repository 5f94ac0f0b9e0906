"""What streamtd is compared with: the published algorithms in NumPy, on arrays in memory."""

import numpy as np


def numpy_lars_td(phi, phi_next, rewards, gamma, beta):
    """LARS-TD as Kolter and Ng give it: one product with all of Φ at every step."""
    m, k = phi.shape
    weights, c = np.zeros(k), phi.T @ rewards / m
    active, level = [int(np.abs(c).argmax())], np.abs(c).max()
    here, change = np.empty((2, min(k, 2 * m), m))  # rows of Φ and Φ − γΦ′, by active feature
    block, grew = np.empty((0, 0)), True
    for _ in range(20 * m):
        p = len(active)
        if grew:
            here[p - 1] = phi[:, active[-1]]
            change[p - 1] = here[p - 1] - gamma * phi_next[:, active[-1]]
            block = np.pad(block, (0, 1))
            block[-1], block[:, -1] = change[:p] @ here[p - 1] / m, here[:p] @ change[p - 1] / m
        direction = np.linalg.solve(block, np.sign(c[active]))
        rates = phi.T @ (direction @ change[:p]) / m
        with np.errstate(all="ignore"):
            steps = np.array([(level - c) / (1 - rates), (level + c) / (1 + rates)])
            steps[:, active] = -weights[active] / direction
        steps = np.where(steps > 1e-12 * level, steps, np.inf).min(axis=0)
        feature = int(steps.argmin())
        step = min(steps[feature], level - beta)
        weights[active] += step * direction
        if step < steps[feature]:
            break
        c, level, grew = c - step * rates, level - step, feature not in active
        if grew:
            active.append(feature)
        else:
            kept = np.flatnonzero(np.array(active) != feature)
            here[: p - 1], change[: p - 1], block = here[kept], change[kept], block[kept][:, kept]
            active.remove(feature)
            weights[feature] = 0
    return weights


def lspi(evaluate, log, features, gamma, beta, rounds):
    """So many rounds of LSPI, with `evaluate` as a function like `numpy_lars_td`."""
    here, ahead = features(log["states"]), features(log["next_states"])
    ahead[log["terminated"]] = 0
    actions = np.arange(log["actions"].max() + 1)

    def by_action(values, chosen):
        return np.hstack([values * (chosen == action)[:, None] for action in actions])

    phi = by_action(here, log["actions"])
    weights = np.zeros(phi.shape[1])
    for _ in range(rounds):
        greedy = (ahead @ weights.reshape(len(actions), -1).T).argmax(axis=1)
        weights = evaluate(phi, by_action(ahead, greedy), log["rewards"], gamma, beta)
    return weights


def dense_rbf_adjoint(states, rewards, levels):
    """Φᵀr for grid RBFs on the unit square, forming Φ a block of rows at a time."""
    parts = []
    for n in levels:
        x, y = (axis.ravel() for axis in np.mgrid[:n, :n])
        rows, total = max(2**20 // n**2, 1), np.zeros(n * n)
        for first in range(0, len(states), rows):
            u, v = states[first : first + rows, :, None].swapaxes(0, 1) * (n - 1)
            exponents = np.maximum(-0.5 * ((u - x) ** 2 + (v - y) ** 2), -700)  # exp is slow beyond
            total += rewards[first : first + rows] @ np.exp(exponents)
        parts.append(total)
    return np.concatenate(parts)

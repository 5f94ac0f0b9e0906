"""Features that all actions share: a last block of k, each the sum of the actions' own copies."""

import numpy as np


def with_shared_block(own: np.ndarray) -> np.ndarray:
    """(actions, k) sums over the rows of each action, followed by their sum over all rows."""
    return np.vstack([own, own.sum(axis=0)])


def totals(
    features: np.ndarray, weights: np.ndarray, k: int, actions: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same (l, p) functions with each shared weight added to every action's own."""
    shared = features >= actions * k
    if not shared.any():
        return features, weights
    copies = features[shared] % k + k * np.arange(actions)[:, None]
    support = np.union1d(features[~shared], copies)
    summed = np.zeros((len(weights), len(support)))
    summed[:, support.searchsorted(features[~shared])] = weights[:, ~shared]
    summed[:, support.searchsorted(copies)] += weights[:, None, shared]
    return support, summed


def compacted(
    features: np.ndarray, weights: np.ndarray, k: int, actions: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same function on independent features: a weight that several actions have is shared."""
    features, (weights,) = totals(features, weights[None], k, actions)
    columns, places = np.unique(features % k, return_inverse=True)
    table = np.zeros((actions + 1, len(columns)))
    table[features // k, places] = weights
    own, ordered = table[:-1], np.sort(table[:-1], axis=0)
    repeated = ordered[1:] == ordered[:-1]
    table[-1] = repeated.any(axis=0) * ordered[repeated.argmax(axis=0), np.arange(len(columns))]
    own -= table[-1]
    block, place = table.nonzero()
    return block * k + columns[place], table[block, place]

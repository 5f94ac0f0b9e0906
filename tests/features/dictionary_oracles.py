"""Each dictionary's defining formula in plain NumPy. Nothing here imports streamtd."""

import itertools

import numpy as np


def grids(dim, over):
    axes = {"all": dim, "pairs": 2, "each": 1}[over]
    return [list(group) for group in itertools.combinations(range(dim), axes)]


def lattice(values, dim):
    return np.array(list(itertools.product(values, repeat=dim)))


def rbf(u, levels, width=1.0, over="all"):
    blocks = []
    for group, n in itertools.product(grids(u.shape[1], over), levels):
        centres = lattice(np.linspace(0, 1, n) if n > 1 else [0.5], len(group))
        sigma = width / max(n - 1, 1)
        blocks.append(np.exp(-((u[:, None, group] - centres) ** 2).sum(axis=2) / (2 * sigma**2)))
    return np.hstack(blocks)


def tiles(u, levels, tilings=8, over="all"):
    blocks = []
    for group, n, t in itertools.product(grids(u.shape[1], over), levels, range(tilings)):
        shift = (2 * np.arange(len(group)) + 1) * t % tilings / tilings
        tile = np.floor(u[:, group].clip(0, 1) * n + shift)
        blocks.append((tile[:, None] == lattice(range(n + 1), len(group))).all(axis=2))
    return np.hstack(blocks).astype(float)


def onehot(x, low, high, over="all"):
    blocks = []
    for group in grids(x.shape[1], over):
        values = np.array(list(itertools.product(*(range(low[a], high[a] + 1) for a in group))))
        blocks.append((x[:, None, group] == values).all(axis=2))
    return np.hstack(blocks).astype(float)


def fourier(u, order, over="all"):
    return np.hstack(
        [
            np.cos(np.pi * u[:, group] @ lattice(range(order + 1), len(group)).T)
            for group in grids(u.shape[1], over)
        ]
    )


def polynomial(u, degree):
    terms = itertools.chain.from_iterable(
        itertools.combinations_with_replacement(range(u.shape[1]), q) for q in range(degree + 1)
    )
    return np.column_stack([(2 * u[:, list(term)] - 1).prod(axis=1) for term in terms])


def splitmix(seed, counter):
    z = (seed + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def key_of(seed, words):
    key = splitmix(seed, 0)
    for word in words:
        key = splitmix(key, int(word))
    return key


def normals(key, count):
    high, low = np.array([divmod(splitmix(key, j), 2**32) for j in range(count)], float).T
    return np.sqrt(-2 * np.log((high + 0.5) / 2**32)) * np.cos(2 * np.pi * low / 2**32)


def noise(x, count, seed=0):
    words = (x.astype(np.float32) + np.float32(0)).view(np.uint32)
    return np.array([normals(key_of(seed, row), count) for row in words])


def random_fourier(u, count, scale, seed=0):
    keys = [key_of(seed, [j]) for j in range(count)]
    omega = np.array([normals(key, u.shape[1]) for key in keys]) / scale
    return np.cos(u @ omega.T + 2 * np.pi * np.array([key / 2**64 for key in keys]))


def hashed_tiles(u, level, tilings, size):
    phi = np.zeros((len(u), size))
    for t in range(tilings):
        start, stop = t * size // tilings, (t + 1) * size // tilings
        shift = (2 * np.arange(u.shape[1]) + 1) * t % tilings / tilings
        for row, tile in enumerate(np.floor(u.clip(0, 1) * level + shift)):
            key = 0
            for word in [*tile, t]:
                key = splitmix(key, int(word))
            phi[row, start + ((key >> 32) * (stop - start) >> 32)] = 1
    return phi

"""Counter-based random numbers. Saved models depend on every constant here: never change one."""

import numpy as np

from streamtd.features.vector_math import cos_turns, log
from streamtd.system.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@kernel
def mix(key: int, counter: int) -> np.uint64:
    """Output number `counter`, from 0, of the SplitMix64 generator seeded with `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@kernel
def hash_columns(seed: int, words: np.ndarray) -> np.ndarray:
    """One key for each column of a (d, n) array of unsigned integers."""
    keys = np.empty(words.shape[1], np.uint64)
    for t in range(len(keys)):
        keys[t] = mix(seed, 0)
    for row in range(len(words)):
        for t in range(len(keys)):
            keys[t] = mix(keys[t], words[row, t])
    return keys


@kernel
def normals(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """(len(counters), len(keys)) standard normal numbers."""
    out = np.empty((len(counters), len(keys)))
    if len(keys) >= len(counters):  # vectorise along the longer side
        for j in range(len(counters)):
            for t in range(len(keys)):
                out[j, t] = _normal(mix(keys[t], counters[j]))
    else:
        line = np.empty(len(counters))
        for t in range(len(keys)):
            for j in range(len(counters)):
                line[j] = _normal(mix(keys[t], counters[j]))
            for j in range(len(counters)):
                out[j, t] = line[j]
    return out


@kernel
def _normal(bits: np.uint64) -> float:
    """Box and Muller's transform of the two halves of a word."""
    radial = (np.uint32(bits >> np.uint64(32)) + 0.5) * 2.0**-32
    return np.sqrt(-2.0 * log(radial)) * cos_turns(np.uint32(bits) * 2.0**-32)

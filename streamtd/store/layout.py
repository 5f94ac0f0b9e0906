"""A block: the unit in which transitions are stored and read. See docs/layouts.md.

A block of n transitions holds their n states, then its tails: the next states that are not the
following row's state. Dense states are stored a column at a time, so that both a sweep of all
columns and a gather of a few read only the bytes they use.
"""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from streamtd.space import States

Block: TypeAlias = dict[str, np.ndarray]

TERMINATED = 1
TRUNCATED = 2
CONTINUES = 4  # the following row is the next step of this episode, from this row's next state
STARTS = 8  # the first row of an episode

SPARSE_ARRAYS = ("data", "indices", "indptr")
OPTIONAL_ARRAYS = ("actions", "next_actions", "episodes", "sample_weights")
ARRAYS = ("states", *SPARSE_ARRAYS, "rewards", "flags", *OPTIONAL_ARRAYS, "following_action")

_PAGE_WORDS = 512


def states_of(block: Block, dim: int) -> States:
    """The block's states and then its tails, one a row."""
    if "states" in block:
        return block["states"].T
    arrays = tuple(block[name] for name in SPARSE_ARRAYS)
    return csr_array(arrays, shape=(len(block["indptr"]) - 1, dim))


def successors(flags: np.ndarray) -> np.ndarray:
    """For each transition, the row of `states_of` that holds its next state."""
    rows = np.arange(1, len(flags) + 1)
    with_tail = np.flatnonzero(flags[:-1] & CONTINUES == 0)
    rows[with_tail] = np.arange(len(flags), len(flags) + len(with_tail))
    rows[-1] += len(with_tail)
    return rows


def checksum(array: np.ndarray) -> int:
    """The sum of an array's 64-bit words, each 4 KiB page weighted by its own odd number."""
    raw = array.reshape(-1).view(np.uint8)
    whole = len(raw) - len(raw) % (8 * _PAGE_WORDS)
    rest = np.zeros(8 * _PAGE_WORDS, np.uint8)
    rest[: len(raw) - whole] = raw[whole:]
    pages = raw[:whole].view("<u8").reshape(-1, _PAGE_WORDS).sum(axis=1)
    pages = np.append(pages, rest.view("<u8").sum())
    return int(pages @ np.arange(1, 2 * len(pages), 2, dtype=np.uint64))

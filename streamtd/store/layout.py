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

_PAGE = 4096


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


def pages_of(array: np.ndarray) -> np.ndarray:
    """The array's whole 4 KiB pages, as rows of 64-bit words."""
    raw = array.reshape(-1).view(np.uint8)
    return raw[: len(raw) - len(raw) % _PAGE].view("<u8").reshape(-1, _PAGE // 8)


def checksum(array: np.ndarray, page_sums: np.ndarray | None = None) -> int:
    """The sum of an array's words, each page weighted by its own odd number.

    `page_sums` are the sums of `pages_of(array)`, if a sweep has already added them up.
    """
    sums = pages_of(array).sum(axis=1) if page_sums is None else page_sums
    rest = array.reshape(-1).view(np.uint8)[len(sums) * _PAGE :].tobytes().ljust(_PAGE, b"\0")
    sums = np.append(sums, np.frombuffer(rest, "<u8").sum())
    return int(sums @ np.arange(1, 2 * len(sums), 2, dtype=np.uint64))

"""Cutting a stream of checked batches into blocks, with each repeated state kept once."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import issparse, vstack

from streamtd.space import States, equal_rows
from streamtd.store.checking import Batch
from streamtd.store.layout import (
    CONTINUES,
    OPTIONAL_ARRAYS,
    STARTS,
    TERMINATED,
    TRUNCATED,
    Block,
)

BLOCK_BYTES = 20 * 2**20
_MOST_ROWS = 2**16
_SPARSE_ENTRY_BYTES = 12


def pack(batches: Iterable[Batch], block_rows: int | None = None) -> Iterator[Block]:
    """Blocks of at most `block_rows` states and tails. Their edges ignore the batches'."""
    pieces: list[Batch] = []
    used = 0.0
    for batch in _linked(batches):
        room = block_rows or _rows_in_block(batch["states"])
        size, next_size = _row_sizes(batch["states"]), _row_sizes(batch["next_states"])
        at, n = 0, len(size)
        while at < n:
            span = slice(at, at + room)
            shares_state = batch["linked"][span].copy()
            shares_state[0] &= bool(pieces)
            filled = used + np.cumsum(np.where(shares_state, 0, size[span]) + next_size[span])
            count = max(int(np.searchsorted(filled, room, side="right")), 0 if pieces else 1)
            if count:
                pieces.append(_copied(batch, at, at + count))
                at, used = at + count, filled[count - 1]
            if at < n:
                yield _block(pieces, batch, at)
                pieces, used = [], 0.0
    yield _block(pieces, None, 0)


def _rows_in_block(states: States) -> int:
    if issparse(states):
        return _MOST_ROWS
    rows = BLOCK_BYTES // (states.shape[1] * states.dtype.itemsize)
    multiple = 64 if rows >= 64 else 16  # whole vectors for the kernels
    return min(max(rows - rows % multiple, 16), _MOST_ROWS)


def _row_sizes(states: States) -> np.ndarray:
    """Each row's share of a block, in rows: long sparse rows count for more than one."""
    if isinstance(states, np.ndarray):
        return np.ones(len(states))
    return np.maximum(np.diff(states.indptr) * (_SPARSE_ENTRY_BYTES * _MOST_ROWS / BLOCK_BYTES), 1)


def _linked(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Add `flags`, and `linked`: whether each row goes on from the row before it."""
    last_state = last_episode = None
    last_ended = True
    for batch in batches:
        states, next_states = batch["states"], batch["next_states"]
        flags = np.zeros(states.shape[0], np.uint8)
        for key, bit in (("terminated", TERMINATED), ("truncated", TRUNCATED)):
            flags |= np.uint8(bit) * batch.get(key, False)
        chained = np.r_[
            last_state is not None and equal_rows(states[:1], last_state)[0],
            equal_rows(states[1:], next_states[:-1]),
        ]
        starts = np.r_[last_ended, flags[:-1] != 0]
        if (episodes := batch.get("episodes")) is None:
            starts |= ~chained
        else:
            starts |= np.r_[episodes[0].item() != last_episode, episodes[1:] != episodes[:-1]]
            last_episode = episodes[-1].item()
        last_state, last_ended = next_states[-1:].copy(), bool(flags[-1])
        yield batch | {"flags": flags | np.uint8(STARTS) * starts, "linked": chained & ~starts}


def _copied(batch: Batch, start: int, stop: int) -> Batch:
    """Rows start to stop and their tails, copied because the caller may reuse its arrays."""
    keys = ("states", "rewards", "flags", "linked", *OPTIONAL_ARRAYS)
    piece = {key: _copy(batch[key][start:stop]) for key in keys if key in batch}
    with_tail = np.flatnonzero(np.r_[~piece["linked"][1:], True])
    return piece | {"tails": batch["next_states"][start + with_tail]}


def _copy(values: States) -> States:
    return values.copy(order="K") if isinstance(values, np.ndarray) else values.copy()


def _block(pieces: list[Batch], following: Batch | None, at: int) -> Block:
    """Join the pieces. Row `at` of `following` comes after them in the log."""
    keys = [key for key in ("rewards", "flags", "linked", *OPTIONAL_ARRAYS) if key in pieces[0]]
    block = {key: np.concatenate([piece[key] for piece in pieces]) for key in keys}
    goes_on = following is not None and following["linked"][at]
    block["flags"] |= np.uint8(CONTINUES) * np.r_[block.pop("linked")[1:], goes_on]
    if "actions" in block:
        after = block["actions"][-1:] if following is None else following["actions"][at : at + 1]
        block["following_action"] = after.copy()
    tails = [a["tails"][:-1] if b["linked"][0] else a["tails"] for a, b in pairwise(pieces)]
    parts = [*(piece["states"] for piece in pieces), *tails, pieces[-1]["tails"]]
    if issparse(parts[0]):
        rows = vstack(parts, format="csr")
        indices, indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        return block | {"data": rows.data, "indices": indices, "indptr": indptr}
    shape = parts[0].shape[1], sum(len(part) for part in parts)
    columns = np.empty(shape, np.result_type(*{part.dtype for part in parts}))
    return block | {"states": np.concatenate([part.T for part in parts], axis=1, out=columns)}

"""Arrays with a row a step: D4RL, Stable-Baselines' experts and replay buffers, and their like."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from streamtd.errors import DataError
from streamtd.formats import names
from streamtd.formats.layouts.arrays import Array, Arrays, array_table, small
from streamtd.formats.layouts.episodic import episodic_table
from streamtd.formats.roles import END_FLAGS
from streamtd.formats.table import Table, chunk_rows

_SURELY_UNFILLED = 8  # zeros in the last rows' states, before they count as never filled


def table_of(path: Path, container: str, arrays: Arrays) -> Table:
    reward = names.find("reward", arrays)
    steps = len(arrays[reward]) if reward and arrays[reward].shape else 0
    if _is_one_episode(path, arrays, steps):
        episode = ("its one episode", arrays.get)
        return episodic_table(
            path, f"an episode ({container})", arrays, lambda _: iter([episode]), 1
        )
    per_step = {key: a for key, a in arrays.items() if a.shape[:1] == (steps,) and not a.problem}
    is_buffer = _is_replay_buffer(per_step)
    first, filled = _ring(path, arrays, steps) if is_buffer else None, steps
    if first is None and reward in per_step:
        first, filled = 0, _filled_rows(per_step, reward)
    elif first is not None and not small(path, arrays, "full").all():
        first, filled = 0, first
    envs = per_step["rewards"].shape[1] if is_buffer else 1
    if first or filled < steps:
        per_step = {key: _rotated(array, first or 0, filled) for key, array in per_step.items()}
    if is_buffer:
        per_step = _one_env_a_row(per_step, envs, filled)
    table = array_table(path, f"{_family(arrays, is_buffer)} ({container})", {**arrays, **per_step})
    table.skipped["never filled, all zeros"] = (steps - filled) * envs
    if names.find("closing", arrays) or "discount" in arrays:
        del table.conventions[
            "action_row"
        ]  # RLDS shares these with Dreamer and ExORL, but not the row
    return table


def _is_one_episode(path: Path, arrays: Arrays, steps: int) -> bool:
    """Whether there are T + 1 states for T steps, and no sign of an end before the last."""
    states = [array for key, array in arrays.items() if names.is_state(key) and array.shape]
    if not states or any(len(array) != steps + 1 or array.sparse for array in states):
        return False
    flags = filter(None, (names.find(role, arrays) for role in END_FLAGS))
    others = (names.find(role, arrays) for role in ("episode", "starts", "not_done"))
    return not any(others) and not any(small(path, arrays, key)[:-1].any() for key in flags)


def _family(arrays: Arrays, is_buffer: bool) -> str:
    if is_buffer:
        return "Stable-Baselines3 replay buffer"
    if "episode_starts" in arrays:
        return "Stable-Baselines expert"
    return "D4RL" if {"observations", "terminals"} <= arrays.keys() else "arrays"


def _is_replay_buffer(arrays: Arrays) -> bool:
    """Whether the arrays have the shape (size, environments, ...)."""
    if not {"observations", "next_observations", "rewards", "dones"} <= arrays.keys():
        return False
    shape, states = arrays["rewards"].shape, arrays["observations"].shape
    return len(shape) == 2 and states[:2] == shape and (len(states) > 2 or shape[1] > 1)


def _ring(path: Path, arrays: Arrays, size: int) -> int | None:
    """Where the buffer would write next, if it says."""
    if not {"pos", "full"} <= arrays.keys():
        return None
    position = small(path, arrays, "pos")
    if position.size != 1 or not 0 <= position[0] <= size:
        raise DataError(f"{path}: 'pos' is not a row of the buffer; save the buffer again")
    return int(position[0])


def _filled_rows(arrays: Arrays, reward: str) -> int:
    """The rows before a tail of zeros, which a buffer that was allocated ahead has."""
    count = len(arrays[reward])
    states = [key for key in arrays if names.state_key(key)[0][:1] == ("state",)]
    checked = [arrays[key] for key in (reward, *states)]
    if not (states and count) or any(a.sparse or a.field.kind != "number" for a in checked):
        return count
    width = max(array.field.width for array in checked)
    if width > 2**20 or any(array.rows(count - 1, count).any() for array in checked):
        return count
    filled, size = 0, chunk_rows(array.field for array in checked)
    for array in checked:
        for start in range(0, count, size):
            values = array.rows(start, min(start + size, count))
            used = np.flatnonzero(values.reshape(len(values), -1).any(axis=1))
            filled = max(filled, start + int(used[-1]) + 1 if len(used) else 0)
    is_tail = filled and count - filled > 1 and (count - filled) * width >= _SURELY_UNFILLED
    return filled if is_tail else count


def _rotated(array: Array, first: int, count: int) -> Array:
    """`count` rows from `first` on, wrapping round."""

    def rows(start: int, stop: int) -> np.ndarray:
        start, stop = first + start, first + stop
        if start >= len(array):
            return array.rows(start - len(array), stop - len(array))
        if stop <= len(array):
            return array.rows(start, stop)
        return np.concatenate([array.rows(start, len(array)), array.rows(0, stop - len(array))])

    return replace(array, shape=(count, *array.shape[1:]), rows=rows)


def _one_env_a_row(arrays: Arrays, envs: int, count: int) -> dict[str, Array]:
    """The environments' steps, interleaved, with a column that tells them apart."""

    def flattened(array: Array) -> Array:
        def rows(start: int, stop: int) -> np.ndarray:
            values = array.rows(start // envs, -(-stop // envs))
            return values.reshape(-1, *array.shape[2:])[start % envs :][: stop - start]

        return replace(array, shape=(count * envs, *array.shape[2:]), rows=rows)

    result = {key: flattened(a) for key, a in arrays.items() if a.shape[:2] == (count, envs)}
    env = Array((count * envs,), np.dtype(np.int64), lambda a, b: np.arange(a, b) % envs)
    return result | ({"env": env} if envs > 1 else {})

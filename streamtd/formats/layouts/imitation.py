"""imitation's npz rollouts: flat arrays with split points, and one more observation an episode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from streamtd.errors import DataError
from streamtd.formats.layouts.arrays import Array, Arrays, small
from streamtd.formats.layouts.episodic import Episode, episodic_table
from streamtd.formats.table import Table

# Its `terminal` is true at time limits too.
CONVENTIONS = {"done": "terminal", "autoreset": "none"}


def matches(arrays: Arrays) -> bool:
    return {"obs", "acts", "terminal", "indices"} <= arrays.keys()


def table_of(path: Path, container: str, arrays: Arrays) -> Table:
    terminal = small(path, arrays, "terminal")
    edges = np.r_[0, small(path, arrays, "indices"), len(arrays["acts"])].astype(np.int64)
    count = len(edges) - 1
    expected = {"obs": edges[-1] + count, "acts": edges[-1], "rews": edges[-1], "terminal": count}
    for key in expected.keys() & arrays.keys():
        if problem := arrays[key].problem:
            raise DataError(f"{path}: {key!r} {problem}")
        if len(arrays[key]) != expected[key] or (np.diff(edges) < 0).any():
            raise DataError(
                f"{path}: {key!r} has {len(arrays[key]):,} rows, which does not agree with the "
                "split points in 'indices'; save the rollouts again"
            )

    def array(number: int, key: str) -> Array:
        if key == "terminal":
            return Array.of(np.asarray(terminal[number]))
        whole, extra = arrays[key], key == "obs"
        start, stop = (
            int(edges[number]) + extra * number,
            int(edges[number + 1]) + extra * (number + 1),
        )
        return replace(
            whole,
            shape=(stop - start, *whole.shape[1:]),
            rows=lambda a, b: whole.rows(start + a, start + b),
        )

    def episodes(wanted: object) -> Iterator[Episode]:
        return ((f"episode {number}", partial(array, number)) for number in range(count))

    first = {key: array(0, key) for key in expected if key in arrays}
    name = f"imitation ({container})"
    return episodic_table(path, name, first, episodes, count, ["obs"], True, **CONVENTIONS)

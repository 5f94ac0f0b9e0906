"""d3rlpy's HDF5 data sets."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.formats.layouts import hdf5
from streamtd.formats.layouts.arrays import Array, Arrays, array_table, same_length, small
from streamtd.formats.layouts.episodic import Episode, episodic_table
from streamtd.formats.table import Table


def is_version_1(arrays: Arrays) -> bool:
    return "terminals" in arrays and ("episode_terminals" in arrays or "discrete_action" in arrays)


def version_1(path: Path, arrays: Arrays) -> Table:
    """Flat arrays. `terminals` counts only where `episode_terminals` ends an episode."""
    terminals = arrays["terminals"]
    ends = arrays.get("episode_terminals", terminals)
    if not (terminals.problem or ends.problem):
        same_length(path, {"terminals": len(terminals), "episode_terminals": len(ends)})

    def at_ends(start: int, stop: int) -> np.ndarray:
        return terminals.rows(start, stop).ravel() * (ends.rows(start, stop).ravel() != 0)

    terminated = Array(terminals.shape[:1], terminals.dtype, at_ends, terminals.problem)
    return array_table(
        path,
        "d3rlpy v1 (HDF5)",
        {**arrays, "terminals": terminated, "episode_terminals": ends},
        terminated="terminals",
        done="episode_terminals",
        autoreset="none",
        # Until files had a version, a reward was stored with the state that it led to.
        reward_row="leaving" if "version" in arrays else "arriving",
    )


def is_version_2(file: h5py.File) -> bool:
    return all(hdf5.member(file, key) is not None for key in ("num_episodes", "columns"))


def version_2(path: Path, file: h5py.File) -> Table:
    """observations_<i> (or observations_<i>_<j> for a tuple), actions_<i> and so on."""

    def array(number: int, key: str) -> Array | None:
        column, _, part = key.partition(".")
        return hdf5.array_at(file, f"{column}_{number}" + f"_{part}" * bool(part))

    def episodes(wanted: object) -> Iterator[Episode]:
        return ((f"episode {number}", partial(array, number)) for number in range(count))

    counter = hdf5.array_at(file, "num_episodes")
    matches = filter(
        None, (re.fullmatch(r"([a-z_]+)_0(?:_(\d+))?", key) for key in hdf5.names_in(file))
    )
    keys = [match[1] + f".{match[2]}" * bool(match[2]) for match in matches]
    first = {key: found for key in keys if (found := array(0, key)) is not None}
    if counter is None or not first:
        raise DataError(f"{path}: it holds no episodes; save the data set again")
    count = int(small(path, {"num_episodes": counter}, "num_episodes")[0])
    return episodic_table(path, "d3rlpy v2 (HDF5)", first, episodes, count, [], autoreset="none")

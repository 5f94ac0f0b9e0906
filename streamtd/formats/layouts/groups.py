"""HDF5 with a numbered group for each episode: robomimic's data/demo_<i>, and its like."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from streamtd.errors import DataError
from streamtd.formats import names
from streamtd.formats.layouts import hdf5
from streamtd.formats.layouts.episodic import Episode, episodic_table
from streamtd.formats.options import ReadOptions
from streamtd.formats.table import Table, natural_order

_NUMBERED = re.compile(r"((demo|episode|ep|traj|trajectory|rollout|run|trial)[_\- ]?)?\d+", re.I)


def episode_groups(file: h5py.File) -> list[str]:
    """The paths of the episodes, in numeric order."""
    for parent in ("", "data", "episodes", "trajectories"):
        if isinstance(group := hdf5.member(file, parent), h5py.Group):
            found = sorted(filter(_NUMBERED.fullmatch, hdf5.names_in(group)), key=natural_order)
            if found and not isinstance(hdf5.member(group, found[0]), h5py.Dataset):
                return [f"{parent}/{name}".lstrip("/") for name in found]
    return []


def group_at(file: h5py.File, name: str) -> h5py.Group:
    group = hdf5.member(file, name)
    if not isinstance(group, h5py.Group):
        problem = getattr(group, "problem", "is not a group like the other episodes; remove it")
        raise DataError(f"{file.filename}: {name!r} {problem}")
    return group


def table_of(path: Path, file: h5py.File, groups: list[str], options: ReadOptions) -> Table:
    def episodes(wanted: object) -> Iterator[Episode]:
        return ((name, partial(hdf5.array_at, group_at(file, name))) for name in groups)

    first = hdf5.arrays_of(group_at(file, groups[0]))
    conventions: dict[str, Any] = {"autoreset": "none"}
    is_robomimic = groups[0].startswith("data/demo")
    if is_robomimic:
        observed = [key for key in first if key.startswith("obs/")]
        plain = [k for k in observed if first[k].field.kind != "image" and not names.is_picture(k)]
        if observed:  # `states` is the simulator's, and may be a dummy
            conventions["state"] = plain or observed
        if options.done_means == "truncated":  # a success flag repeats; the groups mark the ends
            conventions["done"] = "none"
    name = "robomimic" if is_robomimic else "a group an episode"
    return episodic_table(path, f"{name} (HDF5)", first, episodes, len(groups), **conventions)

"""Minari data sets, in HDF5, Arrow or Parquet. Each episode has T + 1 observations."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.formats.layouts import columnar, groups, hdf5, records
from streamtd.formats.layouts.arrays import Array, is_image
from streamtd.formats.layouts.episodic import EPISODE, IS_LAST, Episode, episodic_table
from streamtd.formats.table import Chunk, Field, Table, natural_order, with_finality

_JPEG = "holds JPEG images; decode them into features first"


def data_folder(folder: Path) -> Path | None:
    """The folder that holds a data set's metadata.json and its episodes."""
    for data in (folder, folder / "data"):
        has_episodes = (data / "main_data.hdf5").is_file() or any(data.glob("0/part-0.*"))
        if has_episodes and (data / "metadata.json").is_file():
            return data
    return None


def open_folder(folder: Path, files: ExitStack) -> Table:
    if (path := folder / "main_data.hdf5").is_file():
        return hdf5_table(path, files.enter_context(hdf5.open_file(path)))
    return _arrow_table(folder)


def is_hdf5(path: Path, file: h5py.File) -> bool:
    return hdf5.member(file, "episode_0/terminations") is not None


def hdf5_table(path: Path, file: h5py.File) -> Table:
    def array(group: h5py.Group, key: str) -> Array | None:
        return hdf5.array_at(group, stored[key])

    def episodes(wanted: object) -> Iterator[Episode]:
        return ((name, partial(array, groups.group_at(file, name))) for name in names)

    names = groups.episode_groups(file)
    metadata = _metadata(path.parent) or dict(file.attrs)  # older versions used attributes
    _require_all(path, metadata, len(names))
    arrays = hdf5.arrays_of(groups.group_at(file, names[0]))
    stored = {key.replace("/_index_", "/").replace("/", "."): key for key in arrays}
    first = {key: arrays[place] for key, place in stored.items()}
    observed = [key for key in first if key.split(".")[0] == "observations"]
    table = episodic_table(path, "Minari (HDF5)", first, episodes, len(names), observed)
    return _with_spaces(table, metadata)


def _arrow_table(folder: Path) -> Table:
    metadata = _metadata(folder)
    episodes = sorted((p for p in folder.iterdir() if p.name.isdigit()), key=natural_order)
    _require_all(folder, metadata, len(episodes))

    def parts(episode: Path) -> list[columnar.Source]:
        if not (found := sorted(episode.glob("part-*"), key=natural_order)):
            raise DataError(f"{episode}: it holds no part-0 file; download the data set again")
        return [(columnar.parquet if p.suffix == ".parquet" else columnar.arrow)(p) for p in found]

    first = records.flat_table(parts(episodes[0])[0])
    starts: list[int] = []

    def read(wanted: Sequence[str]) -> Iterator[Chunk]:
        keys = list({*wanted, "rewards", "terminations", "truncations"} - {EPISODE, IS_LAST})
        row, starts[:] = 0, []
        for number, episode in enumerate(episodes):
            starts.append(row)
            chunks = chain.from_iterable(
                records.chunks(p, first.fields, keys) for p in parts(episode)
            )
            for chunk, is_final in with_finality(chunks):
                size = len(chunk["rewards"])
                row += size
                if is_final:
                    _require_padding(episode, chunk, row - starts[-1])
                is_last = (np.arange(size) == size - 1) & is_final
                yield {**chunk, EPISODE: np.full(size, number), IS_LAST: is_last}

    def locate(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return f"episode {episodes[number].name}, step {row - starts[number]} (counting from 0)"

    fields = first.fields | {EPISODE: Field(), IS_LAST: Field()}
    conventions = {"action_row": "leaving", "episode": EPISODE}
    rows = first.rows * len(episodes)
    table = Table(
        folder, f"Minari ({first.format})", fields, read, rows, locate, conventions, False
    )
    return _with_spaces(table, metadata)


def _require_padding(episode: Path, chunk: Chunk, rows: int) -> None:
    padded = not any(chunk[key][-1].as_py() for key in ("rewards", "terminations", "truncations"))
    if not padded or _metadata(episode).get("total_steps", rows - 1) != rows - 1:
        raise DataError(
            f"{episode}: its {rows} rows do not end with a final observation after the last step; "
            "save the episode again"
        )


def _metadata(folder: Path) -> dict[str, Any]:
    path = folder / "metadata.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"{path}: it is not a JSON object ({error}); download it again") from None


def _require_all(path: Path, metadata: Mapping[str, Any], found: int) -> None:
    if (stated := metadata.get("total_episodes", found)) != found:
        raise DataError(
            f"{path}: it holds {found} episodes, but its metadata says {stated}; download the data "
            "set again, or correct total_episodes"
        )


def _with_spaces(table: Table, metadata: Mapping[str, Any]) -> Table:
    """Take the parts of the state and the action in their spaces' order, without the images."""
    table.conventions["autoreset"] = "none"
    for role, key in (("state", "observation"), ("action", "action")):
        if f"{key}_space" not in metadata:
            continue
        try:
            leaves = dict(_leaves(f"{key}s", json.loads(metadata[f"{key}_space"])))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise table.error(f"its metadata's {key}_space is damaged; download it again") from None
        plain = []
        for name, space in leaves.items():
            shape = space.get("shape", ())
            if not is_image(shape, space.get("dtype")):
                plain += [name] * (space["type"] != "Text")
            elif name in table.fields and table.fields[name].width != math.prod(shape):
                table.fields[name] = replace(table.fields[name], problem=_JPEG)
        table.conventions[role] = plain or list(leaves)
    return table


def _leaves(name: str, space: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if space["type"] not in ("Dict", "Tuple"):
        yield name, space
        return
    inner = space["subspaces"]
    for key, subspace in inner.items() if space["type"] == "Dict" else enumerate(inner):
        yield from _leaves(f"{name}.{key}", subspace)

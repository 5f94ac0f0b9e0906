"""The datasets of an HDF5 file, without those whose data is elsewhere or was never written."""

import posixpath
from pathlib import Path

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.formats.layouts.arrays import Array, with_compounds

_DEEPEST = 16
_MOST_EXPANSION = 1000
_ELSEWHERE = "keeps its data in other files, which are never opened; copy the data into this one"


def open_file(path: Path) -> h5py.File:
    file = h5py.File(path, "r")
    cache = file.id.get_mdc_config()  # it otherwise grows with the number of episodes
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = 2**20
    file.id.set_mdc_config(cache)
    return file


def member(group: h5py.Group, name: str, depth: int = 0) -> h5py.HLObject | Array | None:
    """The object at a path; None if there is none; an unreadable Array if it is in another file."""
    found = group.file if name.startswith("/") else group
    for part in filter(None, name.split("/")):
        if not isinstance(found, h5py.Group):
            return found if isinstance(found, Array) else None
        if depth > _DEEPEST or not found.id.links.exists(part.encode()):
            return None
        kind = found.id.links.get_info(part.encode()).type
        if kind == h5py.h5l.TYPE_SOFT:
            found = member(found, found.get(part, getlink=True).path, depth + 1)
        elif kind == h5py.h5l.TYPE_HARD:
            found = _opened(found, part)
        else:
            return Array.unreadable(f"is an external link: it {_ELSEWHERE}")
    return found


def names_in(group: h5py.Group) -> list[str]:
    """h5py gives a name that is not UTF-8 as bytes. No option could name it."""
    return [name for name in group if isinstance(name, str)]


def array_at(group: h5py.Group, name: str) -> Array | None:
    found = member(group, name)
    if isinstance(found, h5py.Dataset):
        return _array(found)
    return found if isinstance(found, Array) else None


def arrays_of(group: h5py.Group) -> dict[str, Array]:
    """Every dataset under a group, by its path from there."""
    arrays: dict[str, Array] = {}
    _collect(group, "", arrays, set())
    return with_compounds(Path(group.file.filename), arrays)


def _opened(group: h5py.Group, name: str) -> h5py.HLObject:
    try:
        return group[name]
    except KeyError as error:
        raise OSError(f"{posixpath.join(group.name, name)}: {error.args[0]}") from None


def _collect(group: h5py.Group, prefix: str, arrays: dict[str, Array], seen: set) -> None:
    if group.id in seen:
        return
    if prefix.count("/") > _DEEPEST:
        raise DataError(f"{group.file.filename}: groups nest over {_DEEPEST} deep; flatten them")
    seen.add(group.id)
    for name in names_in(group):
        if isinstance(found := member(group, name), h5py.Group):
            _collect(found, f"{prefix}{name}/", arrays, seen)
        elif isinstance(found, h5py.Dataset | Array):
            arrays[prefix + name] = found if isinstance(found, Array) else _array(found)
    if f"{prefix}indptr" in arrays and "shape" in group.attrs:  # as AnnData saves a CSR matrix
        arrays[f"{prefix}shape"] = Array.of(np.asarray(group.attrs["shape"]))


def _array(dataset: h5py.Dataset) -> Array:
    try:
        shape, dtype = dataset.shape or (), dataset.dtype
    except (TypeError, ValueError) as error:
        return Array.unreadable(f"has a type that NumPy lacks ({error}); save it as numbers")
    source = dataset.asstr() if h5py.check_string_dtype(dtype) else dataset
    problem = _problem(dataset)
    if dtype.kind == "O" and source is dataset:
        problem = "has rows of different lengths, such as JPEG images; save fixed-size numbers"
    return Array(
        shape, dtype, lambda a, b: source[a:b] if shape else np.array([source[()]]), problem
    )


def _problem(dataset: h5py.Dataset) -> str | None:
    creation = dataset.id.get_create_plist()
    layout = creation.get_layout()
    if layout == h5py.h5d.VIRTUAL:
        return (
            f"is a virtual dataset, which reads as zeros where a source is missing: it {_ELSEWHERE}"
        )
    if creation.get_external_count():
        return _ELSEWHERE
    if not dataset.shape or 0 in dataset.shape:
        return None
    if layout == h5py.h5d.CHUNKED:
        chunks = np.ceil(np.divide(dataset.shape, creation.get_chunk(), dtype=float)).prod()
        written = dataset.id.get_num_chunks() >= chunks
    else:
        written = dataset.id.get_storage_size() > 0
    # A flag that is never set may be left unwritten; a matrix of states may not.
    if written or (
        dataset.size == len(dataset)
        and dataset.size < _MOST_EXPANSION * dataset.file.id.get_filesize()
    ):
        return None
    return (
        f"declares the shape {dataset.shape}, but the file does not hold that much data, and the "
        "rest would read as zeros; resize it to the rows that were written"
    )

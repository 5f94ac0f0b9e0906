"""The envelope of stores, models and checkpoints: versioned, checksummed, atomic HDF5."""

import errno
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.system.atomic import replacing

FilePath: TypeAlias = str | os.PathLike[str]
FORMAT_VERSION = 1
_HDF5_FAILURES = (OSError, KeyError, RuntimeError, ValueError, TypeError, MemoryError)


def kind_of(path: FilePath) -> str | None:
    """ "store", "model" or "checkpoint" for a readable file of streamtd's, else None."""
    with suppress(*_HDF5_FAILURES), h5py.File(path, "r") as file:
        return _kind(file)
    return None


def refuse_foreign(path: FilePath, kind: str) -> None:
    """Raise if writing this kind of file to `path` would destroy a file of another kind."""
    if os.path.isfile(path) and os.path.getsize(path) and kind_of(path) != kind:
        raise DataError(
            f"{path} exists and is not a streamtd {kind}; choose another name, or delete it first"
        )


@contextmanager
def creating(path: FilePath, kind: str) -> Iterator[h5py.File]:
    """A new file that replaces `path` once the block succeeds."""
    # The 1.10 format checksums HDF5's own metadata. Alignment lets arrays be mapped in place.
    options = {"libver": ("v110", "v110"), "alignment_threshold": 1, "alignment_interval": 64}
    with _naming_full_disk(path), replacing(path) as temporary:
        file = h5py.File(temporary, "x", **options)
        try:
            file.attrs["format"] = np.bytes_(f"streamtd {kind}")
            file.attrs["format_version"] = FORMAT_VERSION
            yield file
        except BaseException:
            with suppress(*_HDF5_FAILURES):  # on a full disk this fails too, and hides the cause
                file.close()
            raise
        file.close()


@contextmanager
def _naming_full_disk(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # HDF5 reports a failed flush as the latter
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                remedy = "any older file is whole; free some space, or write elsewhere"
                raise OSError(f"cannot write {path} ({os.strerror(code)}); {remedy}") from None
        raise


def seal(file: h5py.File, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Write the arrays, and a JSON manifest that holds the facts and the arrays' checksums."""
    for name, array in arrays.items():
        file[name] = array
    manifest = {**facts, "crc32": {name: _crc(array) for name, array in arrays.items()}}
    text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    file["manifest"] = text
    file.attrs["manifest_crc32"] = _crc(text)


@contextmanager
def opening(path: FilePath, kind: str) -> Iterator[h5py.File]:
    """The file, open for reading. Whatever HDF5 finds wrong with it becomes a DataError."""
    if not os.path.isfile(path):
        raise DataError(f"there is no file {path}; check the path of the {kind}")
    advice = "; make one with `streamtd ingest`" if kind == "store" else "; check the path"
    try:
        if not h5py.is_hdf5(path):
            raise DataError(f"{path} is not a streamtd {kind} (it is not HDF5){advice}")
        with h5py.File(path, "r") as file:
            if (found := _kind(file)) != kind:
                what = f"a streamtd {found}, not a {kind}" if found else f"not a streamtd {kind}"
                raise DataError(f"{path} is {what}{advice}")
            if (version := file.attrs["format_version"]) != FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {version}, and this streamtd reads version "
                    f"{FORMAT_VERSION}; upgrade streamtd"
                )
            yield file
    except _HDF5_FAILURES as error:
        raise damaged(path, str(error)) from error


def unseal(file: h5py.File) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The facts and arrays that `seal` wrote, verified."""

    def verified(name: str, crc: int) -> np.ndarray:
        array = file[name][()]
        if _crc(array) != crc:
            raise damaged(file.filename, f"the checksum of {name!r} does not match")
        return array

    facts = json.loads(verified("manifest", file.attrs["manifest_crc32"]).tobytes())
    return facts, {name: verified(name, crc) for name, crc in facts["crc32"].items()}


def damaged(path: FilePath, cause: str) -> DataError:
    """The error for a file that is not as streamtd wrote it."""
    return DataError(
        f"{path} is corrupt, cut off or unreadable ({cause}); restore it from a copy, or make it "
        "again"
    )


def _kind(file: h5py.File) -> str | None:
    label = file.attrs.get("format")
    ours = isinstance(label, bytes) and label.startswith(b"streamtd ")
    return label.decode().removeprefix("streamtd ") if ours else None


def _crc(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

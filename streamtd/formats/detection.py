"""Recognising a log's layout by its content."""

import csv
import errno
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import pyarrow as pa

from streamtd.errors import DataError
from streamtd.formats.layouts import (
    columnar,
    d3rlpy,
    delimited,
    flat,
    groups,
    hdf5,
    imitation,
    json_lines,
    lerobot,
    minari,
    npz,
    records,
    text,
)
from streamtd.formats.options import ReadOptions
from streamtd.formats.table import Table

_UNPICKLE_ELSEWHERE = "is a pickle, which could run code and is never opened; save it as npz"
_REFUSED = {
    **{b"\x80" + bytes([protocol]): _UNPICKLE_ELSEWHERE for protocol in range(2, 6)},
    b"\x93NUMPY": "is a single array; save states, actions and rewards together with numpy.savez",
    b"version https://git-lfs": "is a Git LFS pointer, not the data; run `git lfs pull`",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet; save it as CSV",
    b"SQLite format": "is a database; export its table as CSV or Parquet",
    **dict.fromkeys(
        (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"), "is compressed, but not by gzip; unpack it"
    ),
}
_READ_FAILURES = (
    OSError,
    EOFError,
    RuntimeError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)


def dataset_folder(folder: Path) -> Path | None:
    """The folder of the one data set that `folder` is, if it is one."""
    return minari.data_folder(folder) or (folder if lerobot.is_dataset(folder) else None)


@contextmanager
def open_table(path: Path, options: ReadOptions) -> Iterator[Table]:
    """The log as a table. A failure to read it, now or later, becomes a DataError."""
    try:
        with ExitStack() as files:
            yield _table(path, options, files)
    except UnicodeDecodeError:
        raise DataError(
            f"{path}: it is not UTF-8 text, Parquet, Arrow, HDF5 or npz; save it as one of these "
            "(in a spreadsheet, as 'CSV UTF-8')"
        ) from None
    except _READ_FAILURES as error:
        cause = str(error).strip().splitlines()[:1] or [type(error).__name__]
        remedy = "if it is damaged or cut off, copy it again"
        if os.strerror(errno.ENOSPC) in str(error):
            remedy = "it needs scratch space, so set TMPDIR to a folder with more room"
        raise DataError(f"{path}: it cannot be read ({cause[0]}); {remedy}") from None


def _table(path: Path, options: ReadOptions, files: ExitStack) -> Table:
    if path.is_dir():
        is_minari = minari.data_folder(path)
        return minari.open_folder(path, files) if is_minari else lerobot.open_folder(path)
    with open(path, "rb") as file:
        start = file.read(32)
    for magic, problem in _REFUSED.items():
        if start.startswith(magic):
            raise DataError(f"{path}: it {problem}")
    if start.startswith(b"PAR1"):
        return records.table_of(columnar.parquet(path))
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return records.table_of(columnar.arrow(path))
    if start.startswith(b"PK\x03\x04"):
        arrays = npz.arrays_of(path, files)
        layout = imitation if imitation.matches(arrays) else flat
        return layout.table_of(path, "npz", arrays)
    if h5py.is_hdf5(path):
        return _hdf5_table(path, files.enter_context(hdf5.open_file(path)), options)
    head = text.head(path)
    if "\0" in "".join(head[:2]):
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "binary")
    if json_lines.matches(head):
        return records.table_of(json_lines.source_of(path, head))
    return delimited.open_delimited(path, head, options)


def _hdf5_table(path: Path, file: h5py.File, options: ReadOptions) -> Table:
    if d3rlpy.is_version_2(file):
        return d3rlpy.version_2(path, file)
    if minari.is_hdf5(path, file):
        return minari.hdf5_table(path, file)
    if episodes := groups.episode_groups(file):
        return groups.table_of(path, file, episodes, options)
    arrays = hdf5.arrays_of(file)
    if any(key.endswith("/block0_values") for key in arrays):
        raise DataError(f"{path}: it is in pandas' own HDF5 layout; save it with to_parquet")
    if d3rlpy.is_version_1(arrays):
        return d3rlpy.version_1(path, arrays)
    return flat.table_of(path, "HDF5", arrays)

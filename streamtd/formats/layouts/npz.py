"""The arrays of an npz file, streamed from the archive. Pickled ones are never opened."""

import math
import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np

from streamtd.errors import DataError
from streamtd.formats.layouts.arrays import Array, with_compounds


def arrays_of(path: Path, files: ExitStack) -> dict[str, Array]:
    archive = files.enter_context(zipfile.ZipFile(path))
    members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
    if not members:
        raise DataError(
            f"{path}: it is a zip archive, spreadsheet or PyTorch pickle, not an npz file; unpack "
            "it, or save it as CSV or npz"
        )
    return with_compounds(path, {m.filename[:-4]: _array(archive, m, files) for m in members})


def _array(archive: zipfile.ZipFile, info: zipfile.ZipInfo, files: ExitStack) -> Array:
    try:
        stream = files.enter_context(archive.open(info))
        version = np.lib.format.read_magic(stream)
        header = "read_array_header_1_0" if version == (1, 0) else "read_array_header_2_0"
        shape, by_column, dtype = getattr(np.lib.format, header)(stream)
    except (ValueError, RuntimeError) as error:
        return Array.unreadable(f"cannot be read ({error}); save the file again")
    if dtype.hasobject:
        return Array.unreadable(
            "is pickled, which could run code, so it is never opened; save it as a rectangular "
            "array of numbers"
        )
    offset, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize
    if offset + math.prod(shape) * dtype.itemsize != info.file_size or min(shape, default=0) < 0:
        return Array.unreadable(
            f"declares the shape {shape}, which is not what the file holds; copy or save it again"
        )

    def rows(start: int, stop: int) -> np.ndarray:
        stream.seek(offset + start * row_bytes)
        data = stream.read((stop - start) * row_bytes)
        return np.frombuffer(data, dtype).reshape(stop - start, *shape[1:])

    @cache
    def unpacked() -> IO[bytes]:
        copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        return copy

    def rows_across_columns(start: int, stop: int) -> np.ndarray:
        return np.memmap(unpacked(), dtype, "r", shape=shape, order="F")[start:stop].copy()

    return Array(shape, dtype, rows_across_columns if by_column else rows)

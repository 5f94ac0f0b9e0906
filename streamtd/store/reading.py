"""Reading a store: each array of a block is mapped straight from the file, without HDF5's lock."""

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.store.catalog import Catalog
from streamtd.store.checking import Batch
from streamtd.store.layout import (
    ARRAYS,
    TERMINATED,
    TRUNCATED,
    Block,
    checksum,
    states_of,
    successors,
)
from streamtd.system.container import FilePath, damaged, kind_of, opening, unseal

_WORTH_MAPPING = 2**17  # bytes; a smaller array is quicker to copy


class _Extent(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Store(Catalog):
    """A log on disk. It keeps no file open, and notices when the file's `signature` changes."""

    def __init__(self, path: FilePath, signature: tuple[int, int] | None = None) -> None:
        self.path = Path(path).absolute()
        if signature is not None:
            self.signature = signature
            with self._unchanged_file():
                pass
        with opening(path, "store") as file:
            self.signature = signature or _signature(os.stat(path))
            facts, arrays = unseal(file)
        super().__init__(facts, arrays)
        self._checksums = arrays["block_checksums"]

    def __repr__(self) -> str:
        counts = "{transitions:,} transitions, {episodes:,} episodes, {state_dim:,} state columns"
        return f"<Store {self.path}: {counts.format(**self.summary)}>"

    def batches(self) -> Iterator[Batch]:
        """The transitions in order, as the dicts that `write_store` takes."""
        for number in range(self.block_count):
            block = self.verify(number, self.read(number, ARRAYS))
            rows, flags = states_of(block, self.dim), block["flags"]
            yield {
                "states": rows[np.arange(len(flags))],
                "next_states": rows[successors(flags)],
                "terminated": flags & TERMINATED != 0,
                "truncated": flags & TRUNCATED != 0,
                **{key: _decoded(block[key]) for key in ("rewards", *self.keys)},
            }

    def read(self, block: int, names: Sequence[str]) -> Block:
        with self._unchanged_file() as file:
            extents = self._extents[block]
            return {name: _load(file, extents[name]) for name in names if name in extents}

    def verify(self, block: int, arrays: Block, page_sums: np.ndarray | None = None) -> Block:
        for name, array in arrays.items():
            found = checksum(array, page_sums if name == "states" else None)
            if found != int(self._checksums[block, ARRAYS.index(name)]):
                raise damaged(self.path, f"the checksum of blocks/{block}/{name} does not match")
        return arrays

    def fingerprint(self) -> list[Any]:
        return self._checksums.tolist()

    @contextmanager
    def _unchanged_file(self) -> Iterator[FileIO]:
        try:
            with FileIO(self.path) as file:
                if _signature(os.fstat(file.fileno())) != self.signature:
                    raise DataError(
                        f"the store {self.path} has changed since it was opened; open it again, "
                        "and leave it alone during a solve"
                    )
                yield file
        except OSError as error:
            raise DataError(
                f"cannot read the store {self.path} ({error.strerror}); it must stay in place, and "
                "readable by every worker, during a solve"
            ) from error

    @cached_property
    def _extents(self) -> list[dict[str, _Extent]]:
        names = ["data", "indices", "indptr"] if self.facts["sparse"] else ["states"]
        names += ["rewards", "flags", *self.keys, *["following_action"] * ("actions" in self.keys)]
        with opening(self.path, "store") as file:
            return [
                {name: self._extent(file, f"blocks/{number}/{name}") for name in names}
                for number in range(self.block_count)
            ]

    def _extent(self, file: h5py.File, name: str) -> _Extent:
        dataset = h5py.h5d.open(file.id, name.encode())
        extent = _Extent(dataset.get_offset(), dataset.shape, np.dtype(dataset.dtype.str))
        if extent.dtype.kind not in "fiuS" or (extent.offset is None and 0 not in extent.shape):
            raise damaged(self.path, f"{name} is not a plain contiguous array")
        return extent


def open_store(path: FilePath) -> Store:
    """Open a store that `ingest` or `write_store` wrote."""
    return Store(path)


def is_store(path: FilePath) -> bool:
    """Whether the file is a store."""
    return kind_of(path) == "store"


def _signature(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _load(file: FileIO, extent: _Extent) -> np.ndarray:
    offset, shape, dtype = extent
    size = dtype.itemsize * math.prod(shape)
    if size < _WORTH_MAPPING or offset % dtype.alignment:
        array = np.empty(shape, dtype)
        file.seek(offset or 0)
        if file.readinto(array.reshape(-1).view(np.uint8).data) != size:
            raise damaged(str(file.name), "an array is cut short")
        return array
    # Copy-on-write makes the array writable, which spares each kernel a read-only twin. The
    # pages leave resident memory when the last view of them goes.
    lead = offset % mmap.ALLOCATIONGRANULARITY
    window = mmap.mmap(file.fileno(), lead + size, offset=offset - lead, access=mmap.ACCESS_COPY)
    return np.ndarray(shape, dtype, window, lead)


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values.copy()

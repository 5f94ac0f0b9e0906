"""Writing a store from a stream of batches, in bounded memory and atomically."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import h5py
import numpy as np

from streamtd.errors import DataError
from streamtd.store.catalog import Tally
from streamtd.store.checking import Batch, checked_batches, form_of
from streamtd.store.layout import ARRAYS, Block, checksum
from streamtd.store.packing import pack
from streamtd.store.reading import Store
from streamtd.system.container import FilePath, creating, refuse_foreign, seal


def write_store(
    path: FilePath,
    batches: Iterable[Mapping[str, Any]] | Mapping[str, Any],
    *,
    columns: Sequence[str] | None = None,
    provenance: dict[str, Any] | None = None,
    append: bool = False,
    overwrite: bool = False,
    block_rows: int | None = None,
) -> Store:
    """Write batches (dicts of arrays, consumed lazily) to a store, and open it.

    An existing store is replaced, or extended with `append`; any other file is replaced only with
    `overwrite`. `columns` names the state columns, `provenance` is recorded as JSON, and
    `block_rows` caps the states in a block. On any failure the old file stays whole.
    """
    if block_rows is not None and block_rows < 1:
        raise ValueError(f"block_rows is {block_rows}; give 1 or more")
    old = Store(path) if append and os.path.exists(path) else None
    if not overwrite:
        refuse_foreign(path, "store")
    stream = checked_batches([batches] if isinstance(batches, Mapping) else batches)
    first = next(stream)
    dim = first["states"].shape[1]
    if columns is not None and len(columns) != dim:
        raise ValueError(f"{len(columns)} column names for {dim} state columns; give one for each")
    if old is not None:
        _require_same_form(old, first, columns)
        columns = old.space.names or columns
    blocks = pack(chain([first], stream), block_rows)
    del first
    with creating(path, "store") as file:
        tally = Tally(dim)
        checksums = _write_blocks(file, blocks if old is None else _appended(old, blocks), tally)
        history = [*(old.provenance if old else []), *([provenance] if provenance else [])]
        facts, arrays = tally.result(columns, history)
        seal(file, facts, arrays | {"block_checksums": np.array(checksums, np.uint64)})
    return Store(path)


def _write_blocks(file: h5py.File, blocks: Iterator[Block], tally: Tally) -> list[list[int]]:
    """Write each block on a second thread while the next is packed. Returns their checksums."""

    def write(number: int, block: Block) -> list[int]:
        tally.add(block)
        arrays = {name: np.ascontiguousarray(array) for name, array in block.items()}
        file.create_group(f"blocks/{number}").update(arrays)
        return [checksum(arrays[name]) if name in arrays else 0 for name in ARRAYS]

    with ThreadPoolExecutor(1) as writer:
        checksums, writing = [], writer.submit(write, 0, next(blocks))
        for number, block in enumerate(blocks, 1):
            checksums.append(writing.result())
            writing = writer.submit(write, number, block)
        return [*checksums, writing.result()]


def _require_same_form(old: Store, batch: Batch, columns: Sequence[str] | None) -> None:
    have, new = form_of(next(old.batches())), form_of(batch)
    if have == new and columns is not None and old.space.names is not None:
        for position, (a, b) in enumerate(zip(old.space.names, columns)):
            if a != b:
                have, new = (f"{name!r} as state column {position}" for name in (a, b))
                break
    if have != new:
        raise DataError(
            f"cannot append to {old.path}: it has {have}, but the new data has {new}; "
            "read the new data with the same columns, or write it to another store"
        )


def _appended(old: Store, blocks: Iterator[Block]) -> Iterator[Block]:
    """The old blocks and then the new, whose numeric episode ids move past the old ones."""
    offset = 0
    for number in range(old.block_count):
        block = old.verify(number, old.read(number, ARRAYS))
        if numbered := "episodes" in block and block["episodes"].dtype.kind != "S":
            offset = max(offset, int(block["episodes"].max()) + 1)
        yield block
    for block in blocks:
        yield block | {"episodes": block["episodes"] + np.int64(offset)} if numbered else block

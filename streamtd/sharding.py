"""Writing one stream of batches as several stores in parallel, split at episode ends."""

import re
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from queue import Queue
from typing import Any, TypeAlias, cast

import numpy as np
from scipy.sparse import issparse

from streamtd.store import Store, is_store, open_store, write_store
from streamtd.system.atomic import replacing

Batch: TypeAlias = dict[str, Any]

_WRITERS = 4  # shards that are being written at once
_QUEUED = 12  # batches that wait for each


def existing_shards(path: Path) -> list[Path]:
    """The files that are named as shards of `path`: run-00000.h5 for run.h5."""
    pattern = re.compile(rf"{re.escape(path.stem)}-\d{{5,}}{re.escape(path.suffix)}")
    return sorted(other for other in path.parent.glob("*") if pattern.fullmatch(other.name))


def write_shards(
    path: Path,
    batches: Iterable[Batch],
    size: int,
    columns: Sequence[str] | None,
    provenance: dict[str, Any],
) -> list[Store]:
    """Write all the shards or none, and remove those left over from a longer log."""
    family = secrets.token_hex(8)
    written: list[Path] = []
    writing: deque[Future[None]] = deque()
    with ExitStack() as renames, ThreadPoolExecutor(_WRITERS) as writers:
        for number, pieces in groupby(_numbered(batches, size), itemgetter(0)):
            if len(writing) == _WRITERS:
                writing.popleft().result()
            written.append(path.with_name(f"{path.stem}-{number:05d}{path.suffix}"))
            temporary = renames.enter_context(replacing(written[-1]))
            own = provenance | {"family": family, "shard": number}
            queue: Queue[Batch | None] = Queue(_QUEUED)
            writing.append(writers.submit(_write, temporary, queue, columns, own))
            try:
                for _, piece in pieces:
                    queue.put(piece)
            finally:
                queue.put(None)
        for shard in writing:
            shard.result()
    for stale in set(existing_shards(path)) - set(written):
        if is_store(stale):
            stale.unlink()
    return [open_store(shard) for shard in written]


def _write(
    path: Path,
    queue: Queue[Batch | None],
    columns: Sequence[str] | None,
    provenance: dict[str, Any],
) -> None:
    pieces = iter(queue.get, None)
    try:
        write_store(path, cast(Iterator[Batch], pieces), columns=columns, provenance=provenance)
    finally:
        deque(pieces, 0)  # after a failure too, or the reader would wait for ever


def _numbered(batches: Iterable[Batch], size: int) -> Iterator[tuple[int, Batch]]:
    """Pieces of the batches, with their shard's number. A full shard ends with its episode."""
    number, used, episode = 0, 0.0, None
    for batch in batches:
        ids, row_bytes = batch["episodes"], _row_bytes(batch)
        starts = np.flatnonzero(np.r_[ids[0] != episode, ids[1:] != ids[:-1]])
        at, episode = 0, ids[-1]
        while at < len(ids):
            later = starts[np.searchsorted(starts, at + max(size - used, 0) / row_bytes) :]
            stop = later[0] if len(later) else len(ids)
            if stop > at:
                yield number, {key: values[at:stop] for key, values in batch.items()}
            number, used = (
                (number + 1, 0) if len(later) else (number, used + (stop - at) * row_bytes)
            )
            at = stop


def _row_bytes(batch: Batch) -> float:
    """What a row takes in a store, which keeps most next states only once."""
    arrays = [values for key, values in batch.items() if key != "next_states"]
    total = sum(a.data.nbytes + a.indices.nbytes if issparse(a) else a.nbytes for a in arrays)
    return total / len(batch["rewards"])

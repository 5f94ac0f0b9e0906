"""From logs to stores: `inspect`, `ingest`, and raw files in the place of a store."""

import json
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from streamtd.errors import DataError
from streamtd.formats import ReadOptions, Sources, find_logs, read_logs
from streamtd.sharding import existing_shards, write_shards
from streamtd.store import Store, is_store, open_store, write_store
from streamtd.system.container import FilePath, kind_of
from streamtd.system.memory import parse_size

Progress: TypeAlias = Callable[[float], None] | None


def inspect(sources: Sources, *, progress: Progress = None, **options: Any) -> dict[str, Any]:
    """Read logs as `ingest` would, write nothing, and return the counts and the column mapping."""
    paths, reading = _raw_logs(sources), ReadOptions.checked(options)
    return read_logs(paths, reading, lambda batches, _: deque(batches, 0), progress=progress)[1]


def ingest(sources: Sources, output: FilePath, **options: Any) -> Any:
    """Read files, folders or globs into a store, and open it.

    The options are the command line's: the reading options, `append`, `overwrite`, and
    `shard_size`, with which the result is a list of stores. On any failure the output is as it was.
    """
    stores, _ = ingest_with_summary(sources, output, **options)
    return stores[0] if options.get("shard_size") is None else stores


def ingest_with_summary(
    sources: Sources,
    output: FilePath,
    *,
    append: bool = False,
    overwrite: bool = False,
    shard_size: int | str | None = None,
    progress: Progress = None,
    **options: Any,
) -> tuple[list[Store], dict[str, Any]]:
    """`ingest`, returning the stores written and what `inspect` would."""
    if append and (overwrite or shard_size is not None):
        raise ValueError("--append goes with neither --overwrite nor --shard-size; leave one out")
    target, reading = Path(output), ReadOptions.checked(options)
    size = None if shard_size is None else parse_size(shard_size)
    paths = _raw_logs(sources)
    for existing in filter(Path.exists, existing_shards(target) if size else [target]):
        _require_replaceable(existing, paths, append or overwrite)
    columns = open_store(target).space.names if append and target.exists() else None
    provenance = {
        "sources": [os.path.abspath(path) for path in paths],
        "options": json.loads(json.dumps(reading.given(), default=str)),
    }

    def write(batches: Iterator[dict[str, Any]], names: list[str] | None) -> list[Store]:
        if size:
            return write_shards(target, batches, size, names, provenance)
        keywords: dict[str, Any] = {"append": append, "overwrite": overwrite}
        return [write_store(target, batches, columns=names, provenance=provenance, **keywords)]

    return read_logs(paths, reading, write, columns, progress)


@contextmanager
def as_stores(
    sources: Sources, *, progress: Progress = None, **options: Any
) -> Iterator[list[Store]]:
    """The stores among the sources, or else a temporary store of the raw logs."""
    paths = list(find_logs(sources))
    stores = [path for path in paths if is_store(path)]
    if not stores:
        with tempfile.TemporaryDirectory(prefix="streamtd-") as folder:
            target = Path(folder, "log.h5")
            written, summary = ingest_with_summary(sources, target, progress=progress, **options)
            dropped = [f"dropped {n:,} rows ({why})" for why, n in summary["dropped"].items()]
            for message in [*summary["notes"], *dropped]:
                logging.getLogger("streamtd").warning(message)
            yield written
        return
    if raw := [path for path in paths if kind_of(path) is None]:
        raise DataError(
            f"{stores[0]} is a store but {raw[0]} is not; give only stores, or only raw logs"
        )
    if given := ReadOptions.checked(options).given():
        option = next(iter(given)).replace("_", "-")
        raise ValueError(f"{stores[0]} is a store, so --{option} has no effect; give it to ingest")
    yield [open_store(path) for path in stores]


def _raw_logs(sources: Sources) -> list[Path]:
    """The logs, without the stores and models that lie in the same folders."""
    found = find_logs(sources)
    kinds = {path: kind_of(path) for path in found}
    logs = [path for path in found if not kinds[path]]
    for path, was_named in found.items():
        if kinds[path] and (was_named or not logs):
            raise DataError(f"{path} is a streamtd {kinds[path]}, not a log; name the raw files")
    return logs


def _require_replaceable(output: Path, logs: list[Path], allowed: bool) -> None:
    for log in logs:
        if output.samefile(log) or (
            log.resolve() in output.resolve().parents and not is_store(output)
        ):
            raise DataError(f"the output {output} is one of the inputs; choose another name")
    if not allowed:
        raise DataError(
            f"{output} exists; pass --overwrite to replace it, or --append to add to it"
        )

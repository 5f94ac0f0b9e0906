"""Turning the files, folders and globs that a user gives into a list of logs."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from streamtd.errors import DataError
from streamtd.formats.detection import dataset_folder
from streamtd.formats.table import natural_order

Source: TypeAlias = str | os.PathLike[str]
Sources: TypeAlias = Source | Iterable[Source]

# In a folder, only files with these endings are logs. One that is named may have any.
_ENDINGS = (
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".arrow", ".feather"),
    *(".h5", ".hdf5", ".hdf", ".npz"),
)
_NOT_LOGS = re.compile(
    r"([._]|~\$).*|cache-.*\.arrow|(.*metadata|.*info|state|config|params|dataset_dict)\.json"
)


def find_logs(sources: Sources) -> dict[Path, bool]:
    """Each log once, in order, and whether it was named itself and not found in a search."""
    logs: dict[Path, tuple[Path, bool]] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        text = os.path.expanduser(source)
        matches = [text] if os.path.exists(text) else glob.glob(text, recursive=True)
        if not matches:
            raise DataError(f"{source}: there is no such file or folder; check the path")
        found = [log for match in sorted(matches, key=natural_order) for log in _logs(Path(match))]
        if not found:
            raise DataError(
                f"{source}: it holds no file ending in {', '.join(_ENDINGS)}; name the "
                "log's files themselves"
            )
        for path in found:
            logs.setdefault(path.resolve(), (path, path == Path(text)))
    if not logs:
        raise ValueError("no log was given; name at least one file or folder")
    return dict(logs.values())


def _logs(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        raise DataError(f"{path}: it is not an ordinary file, and logs are read twice; save it")
    elif dataset := dataset_folder(path):
        yield dataset
    else:
        for child in sorted(path.iterdir(), key=natural_order):
            ending = Path(child.name.lower().removesuffix(".gz")).suffix
            wanted = not child.is_symlink() if child.is_dir() else ending in _ENDINGS
            if wanted and not _NOT_LOGS.fullmatch(child.name):
                yield from _logs(child)

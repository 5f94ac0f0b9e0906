"""Checking an output file before the work that fills it."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from streamtd.errors import DataError
from streamtd.system.container import FilePath


def require_writable(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise unless the file can be written, and is neither an input nor inside one."""
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise FileExistsError(f"cannot write {path}: it is not an ordinary file; name a file")
        for source in filter(os.path.exists, inputs):
            if any(place.samefile(source) for place in (target, *target.parents)):
                raise DataError(f"the output {path} is one of the inputs; choose another name")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(
            f"cannot write {path} ({error.strerror}); choose a folder that exists and is writable"
        ) from error


def require_ending(path: FilePath, endings: Sequence[str]) -> str:
    """The file's ending. Insisting on one keeps a slip from replacing a file of another kind."""
    if (ending := Path(path).suffix.lower()) not in endings:
        raise ValueError(f"cannot write {path}: give a name that ends in {' or '.join(endings)}")
    return ending

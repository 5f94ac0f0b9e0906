"""Where a command keeps its checkpoint, and what it says when it is stopped."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamtd.cli.terminal import note
from streamtd.errors import DataError


def default_checkpoint(output: Path | None, problem: object) -> Path:
    """Beside the model, or else named after the problem, so that solves can share a folder."""
    if output is not None:
        return output.with_name(f"{output.name}.checkpoint")
    return Path(f"streamtd-{zlib.crc32(repr(problem).encode()):08x}.checkpoint")


def usable_checkpoint(given: Path | None, default: Path, resume: bool) -> Path | None:
    """The checkpoint to keep. None if nobody asked for one and it cannot be written."""
    from streamtd.system.container import refuse_foreign
    from streamtd.system.outputs import require_writable

    path = given or default
    try:
        require_writable(path)
    except OSError:
        if given or resume:
            raise
        note(f"no checkpoint is kept, as {path} cannot be written; --checkpoint names another")
        return None
    refuse_foreign(path, "checkpoint")
    exists = path.exists() and path.stat().st_size > 0
    if exists and not resume:
        raise DataError(
            f"an unfinished solve left the checkpoint {path}; add --resume to go on from it, or "
            "delete it to start afresh"
        )
    if resume and not exists:
        note(f"there is no checkpoint {path}, so the solve starts afresh")
    return path


@contextmanager
def resumable(checkpoint: Path | None) -> Iterator[None]:
    """After Ctrl-C, say how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint is not None and checkpoint.exists():
            note(f"progress is saved in {checkpoint}; to go on, run the same command with --resume")
        raise

"""The exceptions that streamtd raises, beside ValueError for a bad argument."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamtd.path import Path


class StreamTDError(Exception):
    """The base of streamtd's own errors. The message names the cause and the remedy."""


class DataError(StreamTDError):
    """A log, store or model that cannot be used as it is."""


class TooLargeError(StreamTDError, MemoryError):
    """Work that would outgrow the machine's memory, refused before the allocation."""


class NoFixedPointError(StreamTDError):
    """No certified fixed point was found. `path` is the certified part of the path, if any."""

    def __init__(self, message: str, path: "Path | None" = None) -> None:
        super().__init__(message)
        self.path = path

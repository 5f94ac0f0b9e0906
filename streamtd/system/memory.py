"""Memory: reading a budget, printing a size, and refusing what cannot fit."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from streamtd.errors import TooLargeError

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SURELY_FITS = 50e6
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def parse_size(size: int | str) -> int:
    """Bytes in a size such as 1000000, "128MB" or "2 GiB"."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([KMGT]?)(I?)B?\s*", str(size).upper())
    if not match or float(match[1]) <= 0:
        raise ValueError(f"{size!r} is not a size; give bytes or a text such as '128MB'")
    unit = 1024 ** list(_UNITS).index(match[2]) if match[3] else _UNITS[match[2]]
    return max(1, int(float(match[1]) * unit))


def format_size(size: float) -> str:
    """A size as people write it, such as "1.5 GB"."""
    prefix = max(
        (p for p, unit in _UNITS.items() if unit <= size), key=_UNITS.__getitem__, default=""
    )
    return f"{size / _UNITS[prefix]:.4g} {prefix}B"


def available() -> int:
    """Bytes that can be allocated now, within any limit of the container or the process."""
    process = psutil.Process()
    held, rooms = process.memory_info(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - held.vms)
        if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
            rooms.append(int(text) - held.rss)
    return max(int(min(rooms)), 0)


def require(size: float, what: str, remedy: str) -> None:
    """Raise TooLargeError unless `size` more bytes fit in the machine's memory."""
    if size > _SURELY_FITS and size > (free := available()):
        raise TooLargeError(
            f"{what} would need {format_size(size)} of memory, and {format_size(free)} is free; "
            f"{remedy}"
        )


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let glibc reuse freed buffers, as it does by default, and hand them back at the end.

    Dask starts its workers with that turned off, and page faults then double the time of a pass.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
    try:
        yield
    finally:
        libc.malloc_trim(0)

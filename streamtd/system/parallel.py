"""The machine's cores: how many there are, and keeping BLAS off them while our threads run."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  its BLAS must be loaded before the controller looks for it
from threadpoolctl import ThreadpoolController

Value = TypeVar("Value")

_MOST_ROWS = 2**15
_lock = Lock()
_limits: list[Any] = []


class lazy(Generic[Value]):
    """A cached property for threads: Python 3.11's own makes all instances wait on one lock."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """A context in which BLAS starts no threads: its idle ones spin on the cores that ours need.

    The setting is the whole process's, so the last thread to leave restores it.
    """
    with _lock:
        _limits.append(_limits[0] if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def map_rows(tile: Callable[[int, int], np.ndarray], n: int, most: int) -> np.ndarray:
    """`tile(start, stop)` over n rows, `most` at a time on all cores, joined on the last axis."""
    most = min(most, _MOST_ROWS)
    if n <= most:
        return tile(0, n)
    with single_threaded_blas(), ThreadPoolExecutor(usable_cores()) as pool:
        tiles = pool.map(lambda start: tile(start, min(start + most, n)), range(0, n, most))
        return np.concatenate(list(tiles), axis=-1)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()

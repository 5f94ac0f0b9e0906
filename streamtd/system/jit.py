"""The Numba defaults that every kernel shares."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, cache on disk, and release the GIL so that threads can run it.

    Sums may be reordered, which vectorises them. NaN and infinity keep their meaning.
    """
    flags = {"reassoc", "contract", "nsz"}
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(function)

"""The most resident memory that this process has held."""

import re
import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    """This process's own high-water mark."""
    if sys.platform == "linux":
        # getrusage would start from the parent's mark, which survives fork and exec.
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

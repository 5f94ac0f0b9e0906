"""Where the time of a solve goes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

PHASES = ("reading", "features", "blocks", "pivoting")


class Clock:
    """Seconds by phase, and bytes read. Time in a nested phase is booked to the inner one only."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.bytes_read = 0
        self._open: list[str] = []

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = perf_counter()
        self._open.append(name)
        try:
            yield
        finally:
            self._open.pop()
            spent = perf_counter() - start
            self.seconds[name] += spent
            if self._open:
                self.seconds[self._open[-1]] -= spent

    def absorb(self, workers: list["Clock"], elapsed: float | None = None) -> None:
        """Add up the workers' clocks, or share out a pass's `elapsed` time as they spent theirs."""
        busy = sum(sum(worker.seconds.values()) for worker in workers)
        for worker in workers:
            self.bytes_read += worker.bytes_read
            for name, seconds in worker.seconds.items():
                self.seconds[name] += seconds * (elapsed / busy if elapsed and busy else 1)

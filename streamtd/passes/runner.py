"""Running passes over a log: dividing it between workers, within the memory budget."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np

from streamtd.passes.chunk import Chunk, Span
from streamtd.passes.job import Job, Reader, Sums, sweep
from streamtd.store.log import Log
from streamtd.store.packing import BLOCK_BYTES
from streamtd.system.parallel import single_threaded_blas, usable_cores
from streamtd.system.timing import Clock

_ROWS_FOR_A_THREAD = 1024  # with fewer, waking the thread costs more than it saves
_KEPT_COPIES = 16  # a log is kept in memory if the budget holds it this many times over


class Runner:
    """Runs jobs on threads. Parts are merged in the log's order, so a run is repeatable."""

    def __init__(self, log: Log, memory: int, workers: int) -> None:
        self.log, self.memory, self.workers = log, memory, workers
        self.clock, self.full_passes = Clock(), 0
        self.on_check: Callable[[float, int, float], None] = lambda beta, active, violation: None
        self._verified: set[str] = set()
        self._divisions: dict[int, list[list[Span]]] = {}
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="streamtd")
        self._abandoned = Event()
        space = log.space
        state_bytes = 12 * space.density.sum() if space.sparse else 8 * space.dim
        self._block_bytes = int(min(2**16 * (state_bytes + 16), BLOCK_BYTES))
        actions = 1 if log.actions is None else len(log.actions)
        small = _KEPT_COPIES * (64 + 2 * state_bytes + 16 * actions) * len(log) <= memory
        self._kept: dict[tuple, Chunk] | None = {} if small else None

    def run(self, job: Job) -> Sums:
        """The job's sums over the whole log. Each stored array is verified on its first read."""
        start = perf_counter()
        sums, clocks = self._execute(job, verify=not self._verified.issuperset(job.arrays))
        self._verified.update(job.arrays)
        self.clock.absorb(clocks, perf_counter() - start)
        return sums

    def close(self) -> None:
        self._abandoned.set()
        self._pool.shutdown()

    def _execute(self, job: Job, verify: bool) -> tuple[Sums, list[Clock]]:
        # Two workers' sums and mapped blocks are within O(k + p²); more must fit in the budget.
        fitting = max(2, self.memory // (2 * job.sum_bytes + self._block_bytes))
        parts = self.divide(min(self.workers, fitting))
        reader = Reader(self.memory // 2 // len(parts), verify, self._kept, self._heartbeat)
        others = [self._pool.submit(sweep, job, part, reader) for part in parts[1:]]
        results = [sweep(job, parts[0], reader), *(future.result() for future in others)]
        return reduce(job.merge, (sums for sums, _ in results)), [clock for _, clock in results]

    def _heartbeat(self) -> None:
        if self._abandoned.is_set():
            raise InterruptedError

    def divide(self, workers: int) -> list[list[Span]]:
        """The log as up to `workers` consecutive parts of about equal length."""
        if workers not in self._divisions:
            self._divisions[workers] = _divide(self.log, workers)
        return self._divisions[workers]


def _divide(log: Log, workers: int) -> list[list[Span]]:
    rows = np.cumsum([0, *(len(shard) for shard in log.shards)])
    episodes = np.cumsum([0, *(shard.summary["episodes"] for shard in log.shards)])
    edges = np.concatenate([[0], *(r + s.block_starts[1:] for r, s in zip(rows, log.shards))])
    workers = min(workers, max(len(log) // _ROWS_FOR_A_THREAD, len(edges) - 1))
    cuts = np.arange(workers + 1) * len(log) // workers
    # Cutting a block copies it, so cut at a block's edge if one is near or blocks are short.
    nearest = edges[np.abs(edges - cuts[:, None]).argmin(axis=1)]
    near = np.abs(nearest - cuts) <= max(0.03 * len(log) / workers, _ROWS_FOR_A_THREAD // 4)
    return [
        [
            Span(shard, max(low - first, 0), min(high - first, len(shard)), first, int(episode))
            for shard, first, episode in zip(log.shards, rows.tolist(), episodes)
            if low < first + len(shard) and first < high
        ]
        for low, high in pairwise(np.unique(np.where(near, nearest, cuts)).tolist())
    ]


@contextmanager
def running(log: Log, memory: int, threads: int | None, executor: Any) -> Iterator[Runner]:
    """A runner on this machine's threads, or on a Dask client's workers."""
    if executor is None:
        runner = Runner(log, memory, threads or usable_cores())
    else:
        from streamtd.passes.cluster import ClusterRunner

        runner = ClusterRunner(log, memory, executor)
    try:
        with single_threaded_blas():
            yield runner
    finally:
        runner.close()

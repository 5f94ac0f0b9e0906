"""A pass as a map-reduce: what is summed over chunks, and the loop that sums it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from streamtd.passes.chunk import Chunk, Span
from streamtd.store.layout import SPARSE_ARRAYS, pages_of
from streamtd.system.timing import Clock

Sums: TypeAlias = dict[str, np.ndarray]

_SMALL_ARRAYS = (
    "rewards",
    "flags",
    "actions",
    "following_action",
    "next_actions",
    "sample_weights",
)
_FEWEST_ROWS = 64


class Job(ABC):
    """One question, answered by a sum over all chunks. Threads share it, so it never changes."""

    phase = "features"  # where its time is booked
    needs_states = True
    sums_pages = False  # it can add up dense states for their checksum while it sweeps them
    row_bytes = 128  # working memory a transition
    sum_bytes = 0  # memory of one worker's sums
    most_rows = 2**16  # in a chunk, if fewer suit the cache better
    horizon = 0.0  # rows after a chunk that still affect it; if any, chunks come last to first

    @abstractmethod
    def start(self) -> Sums:
        """Empty sums, for one worker."""

    @abstractmethod
    def add(self, chunk: Chunk, sums: Sums) -> None:
        """Add a chunk's share."""

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        """Take in a chunk that belongs to another worker but lies within the horizon."""
        raise NotImplementedError

    def finish(self, sums: Sums) -> Sums:
        """A worker's result, ready to merge."""
        return sums

    def merge(self, earlier: Sums, later: Sums) -> Sums:
        """The result for two neighbouring parts of the log. It may reuse `earlier`."""
        for name, values in later.items():
            earlier[name] += values
        return earlier

    @property
    def arrays(self) -> tuple[str, ...]:
        return (*_SMALL_ARRAYS, *(("states", *SPARSE_ARRAYS) if self.needs_states else ()))


@dataclass
class Reader:
    """How one worker gets its chunks."""

    budget: int  # bytes for a chunk's working memory
    verify: bool
    kept: dict[tuple, Chunk] | None = None  # the chunks of a log that fits in the budget
    heartbeat: Callable[[], None] = lambda: None

    def chunks(self, job: Job, span: Span, clock: Clock) -> Iterator[Chunk]:
        most = max(self.budget // job.row_bytes, _FEWEST_ROWS)
        if 8 * span.shard.dim < job.row_bytes:  # cutting a chunk copies all its columns
            most = min(most, job.most_rows)
        most = 2 ** int(math.log2(most))  # few distinct cuts, so that kept chunks are reused
        order = reversed if job.horizon else iter
        for block, low, high in order(list(span.blocks())):
            whole, count = None, -(-(high - low) // most)
            cuts = list(pairwise(low + (high - low) * i // count for i in range(count + 1)))
            for start, stop in order(cuts):
                self.heartbeat()
                key = span.rows_before, block, start, stop, job.needs_states
                if self.kept is not None and key in self.kept:
                    yield self.kept[key]
                    continue
                with clock.phase("reading"):
                    if whole is None:
                        whole = self._read(job, span, block, stop - start)
                        clock.bytes_read += sum(array.nbytes for array in whole.arrays.values())
                    chunk = whole.piece(start, stop)
                if self.kept is not None:
                    self.kept[key] = chunk
                yield chunk
                if chunk.page_sums is not None:
                    span.shard.verify(block, {"states": chunk.arrays["states"]}, chunk.page_sums)
                    chunk.page_sums = None
                del chunk

    def _read(self, job: Job, span: Span, block: int, rows: int) -> Chunk:
        arrays = span.shard.read(block, job.arrays)
        whole_sweep = job.sums_pages and "states" in arrays and rows == len(arrays["flags"])
        if self.verify:
            later = "states" if whole_sweep else None
            span.shard.verify(block, {name: arrays[name] for name in arrays if name != later})
        chunk = span.chunk(block, arrays)
        if self.verify and whole_sweep:
            chunk.page_sums = np.zeros(len(pages_of(arrays["states"])), np.uint64)
        return chunk


def sweep(job: Job, spans: list[Span], reader: Reader) -> tuple[Sums, Clock]:
    """One worker's part of a pass. Threads and cluster workers both run this."""
    sums, clock = job.start(), Clock()
    with clock.phase(job.phase):
        for span in spans:
            if job.horizon and (sequel := span.sequel(job.horizon)).stop > sequel.start:
                for chunk in reader.chunks(job, sequel, clock):
                    job.lead_in(chunk, sums)
            for chunk in reader.chunks(job, span, clock):
                job.add(chunk, sums)
                del chunk  # unmap it before the next is read
        return job.finish(sums), clock

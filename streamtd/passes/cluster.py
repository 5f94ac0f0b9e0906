"""Running passes on a Dask cluster. Jobs go out and sums come back; samples stay where they are."""

import pickle
from functools import lru_cache
from typing import Any

from streamtd.errors import StreamTDError
from streamtd.passes.chunk import Span
from streamtd.passes.job import Job, Reader, Sums, sweep
from streamtd.passes.runner import Runner
from streamtd.store.log import Log
from streamtd.store.reading import Store
from streamtd.system.memory import reusing_memory
from streamtd.system.parallel import single_threaded_blas
from streamtd.system.timing import Clock

_FAN_IN = 4  # partial sums that one task adds up


class ClusterRunner(Runner):
    """One part of the log for each worker thread, summed on the workers in the log's order."""

    def __init__(self, log: Log, memory: int, client: Any) -> None:
        if not all(hasattr(client, name) for name in ("submit", "nthreads")):
            raise ValueError(
                f"executor is a {type(client).__name__}; give a dask.distributed.Client"
            )
        if not all(isinstance(shard, Store) for shard in log.shards):
            raise ValueError(
                "workers read stores from a shared file system; call write_store first"
            )
        super().__init__(log, memory, max(sum(client.nthreads().values()), 1))
        self.client = client

    def _execute(self, job: Job, verify: bool) -> tuple[Sums, list[Clock]]:
        import cloudpickle
        from distributed import KilledWorker

        def submit(*task: Any) -> Any:
            return self.client.submit(*task, pure=False)

        # As bytes, the job crosses the scheduler once and unopened. As the result of a task, it
        # can be made again when the worker that holds it is lost.
        packed = submit(bytes, cloudpickle.dumps(job))
        results = [
            submit(
                _sweep, packed, pickle.dumps([_address(span) for span in part]), self.memory, verify
            )
            for part in self.divide(self.workers)
        ]
        while len(results) > 1:
            results = [
                submit(_merge, packed, *results[first : first + _FAN_IN])
                for first in range(0, len(results), _FAN_IN)
            ]
        try:
            sums, clock = results[0].result()
        except KilledWorker as error:
            raise StreamTDError(
                "the same part of a pass killed several workers, most likely for lack of memory; "
                "give the workers more, or lower `memory` or the number of active features"
            ) from error
        return _writable(sums), [clock]


def _address(span: Span) -> tuple:
    assert isinstance(span.shard, Store)
    return str(span.shard.path), span.shard.signature, span[1:]


@lru_cache(maxsize=256)
def _reopened(path: str, signature: tuple[int, int]) -> Store:
    return Store(path, signature).slim()


def _sweep(packed: bytes, addresses: bytes, memory: int, verify: bool) -> tuple[Sums, Clock]:
    spans = [Span(_reopened(*shard), *rows) for *shard, rows in pickle.loads(addresses)]
    with single_threaded_blas(), reusing_memory():
        return sweep(pickle.loads(packed), spans, Reader(memory // 2, verify))


def _merge(packed: bytes, *parts: tuple[Sums, Clock]) -> tuple[Sums, Clock]:
    job, clock = pickle.loads(packed), Clock()
    # Dask may run this task again, so its inputs must stay as they are.
    total = {name: values.copy() for name, values in parts[0][0].items()}
    for sums, _ in parts[1:]:
        total = job.merge(total, sums)
    clock.absorb([own for _, own in parts])
    return total, clock


def _writable(sums: Sums) -> Sums:
    return {name: v if v.flags.writeable else v.copy() for name, v in sums.items()}

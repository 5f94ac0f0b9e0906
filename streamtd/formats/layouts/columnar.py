"""Parquet and Arrow files, as streams of record batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_BUFFER_BYTES = 2**16


@dataclass
class Source:
    """`batches(columns, rows)` yields those top-level columns, in batches of about that size."""

    path: Path
    format: str
    schema: pa.Schema
    batches: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]
    rows: int
    locate: Callable[[int], str] = "row {} (counting from 0)".format


def parquet(path: Path) -> Source:
    file = pq.ParquetFile(pa.OSFile(str(path)), buffer_size=_BUFFER_BYTES, pre_buffer=False)

    def batches(columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        return file.iter_batches(rows, columns=columns, use_threads=False)

    return Source(path, "Parquet", file.schema_arrow, batches, file.metadata.num_rows)


def arrow(path: Path) -> Source:
    """Arrow's file format (Feather) or its stream format (as Hugging Face saves data sets)."""

    def stored() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                yield from pa.ipc.open_stream(file)

    def batches(columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        for batch in stored():
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))

    first = next(stored(), pa.record_batch([]))
    rows = first.num_rows * max(1, path.stat().st_size // max(first.nbytes, 1))
    return Source(path, "Arrow", first.schema, batches, rows)

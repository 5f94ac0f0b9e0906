"""Sorting a log's rows on disk, by episode and step.

DuckDB sorts the scalars. It holds thousands of rows at once, so the vectors, which may be very
wide, wait in a file of fixed-size records and are fetched in the sorted order.
"""

import tempfile
from collections.abc import Iterable, Iterator
from io import FileIO
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import issparse

from streamtd.formats import database
from streamtd.formats.rows import Log, Rows
from streamtd.formats.table import Field, chunk_rows


def sorted_rows(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    chunks = iter(chunks)
    if (head := next(chunks, None)) is None:
        return
    if issparse(head["state"]):
        raise log.table.error(
            "its episodes are interleaved or out of order, and sparse states cannot be sorted "
            "here; sort the rows by episode and step, or pass --episode none"
        )
    scalars = {key: _type(key, values) for key, values in head.items() if values.ndim == 1}
    vectors = [key for key in head if key not in scalars]
    record = np.dtype([(key, _type(key, head[key]), head[key].shape[1:]) for key in vectors])
    size = chunk_rows(Field(shape=values.shape[1:]) for values in head.values())
    clock = [key for key in ("step", "time") if key in head and "episode" in log.roles]
    order = ", ".join(f'"{key}"' for key in ("episode", *clock, "row"))
    with tempfile.TemporaryDirectory(prefix="streamtd-") as name:
        table, records = Path(name, "scalars.parquet"), Path(name, "vectors")
        _spill(chain([head], chunks), table, scalars, records, record)
        query = f"FROM read_parquet($path, file_row_number = true) ORDER BY {order}"
        with FileIO(records) as file:
            for batch in database.batches(query, table, size, spill=Path(name)):
                found = _fetched(file, record, batch["file_row_number"].to_numpy())
                yield {key: found[key].copy() for key in vectors} | {
                    key: batch[key].to_numpy(zero_copy_only=False).astype(kind)
                    for key, kind in scalars.items()
                }


def _type(key: str, values: np.ndarray) -> type:
    may_turn_blank = key.endswith(("action", "inputs")) and values.dtype.kind in "biu"
    return np.float64 if may_turn_blank else values.dtype.type


def _spill(
    chunks: Iterable[Rows], table: Path, scalars: dict[str, type], records: Path, record: np.dtype
) -> None:
    schema = pa.schema({key: pa.from_numpy_dtype(kind) for key, kind in scalars.items()})
    with (
        pq.ParquetWriter(table, schema, compression="none", use_dictionary=False) as writer,
        open(records, "wb") as file,
    ):
        for rows in chunks:
            columns = {key: rows[key].astype(kind, copy=False) for key, kind in scalars.items()}
            writer.write_table(pa.table(columns, schema))
            packed = np.empty(len(rows["row"]), record)
            for key in record.names or ():
                packed[key] = rows[key]
            file.write(packed.tobytes())


def _fetched(file: FileIO, record: np.dtype, positions: np.ndarray) -> np.ndarray:
    size, parts = record.itemsize, []
    for offset in (positions * size).tolist():
        file.seek(offset)
        parts.append(file.read(size))
    return np.frombuffer(b"".join(parts), record)

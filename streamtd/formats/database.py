"""DuckDB, held to a fixed amount of memory and to local files."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

_SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SORT_MEMORY = "256MB"


def batches(
    query: str, path: Path, rows: int, spill: Path | None = None, **parameters: Any
) -> Iterator[pa.RecordBatch]:
    """Stream a query's result. The path (as $path) and every other text go in as parameters."""
    import duckdb

    settings: dict[str, Any] = {**_SETTINGS, "temp_directory": str(spill or "")}
    if spill:
        settings |= {"memory_limit": _SORT_MEMORY, "threads": 2}
    parameters["path"] = glob.escape(str(path.absolute()))
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield from connection.sql(query, params=parameters).to_arrow_reader(rows)
    except duckdb.Error as error:
        raise OSError(str(error)) from None

"""A model's values and actions at the states of a table, streamed to CSV or Parquet."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import csv, parquet

from streamtd.formats import find_logs
from streamtd.formats.states import read_states
from streamtd.learning.evaluation import require_same_columns
from streamtd.linear import greedy
from streamtd.model import Model
from streamtd.store import is_store, open_store
from streamtd.store.log import Log
from streamtd.system.atomic import replacing
from streamtd.system.outputs import require_ending
from streamtd.system.text import printable, spreadsheet_text

ENDINGS = (".csv", ".parquet")


def predictions(
    model: Model, source: str, columns: Sequence[str] | None = None, **reading: Any
) -> Iterator[pa.Table]:
    """One row a state, in file order: `value`, or `action` and a `q_<label>` for each action.

    `columns` names the table's state columns, where they are not the model's.
    """
    for states in _states(model, source, columns, reading):
        values = model.predict(states)
        if model.actions is None:
            yield pa.table({"value": values})
        else:
            by_action = {f"q_{label}": q for label, q in zip(model.actions, values.T)}
            yield pa.table({"action": model.actions[greedy(values.T)], **by_action})


def save(tables: Iterator[pa.Table], path: Path) -> None:
    """Write the tables to one file, atomically, in the format that its name gives."""
    ending = require_ending(path, ENDINGS)
    with replacing(path) as temporary, open(temporary, "xb") as file:
        if ending == ".csv":
            write_csv(tables, file)
            return
        first = next(tables)
        with parquet.ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)


def write_csv(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    """Write the tables under one header, with action labels that stay text."""
    for number, table in enumerate(tables):
        if pa.types.is_string(table.schema.types[0]):
            coded = table["action"].combine_chunks().dictionary_encode()
            labels = [spreadsheet_text(label) for label in coded.dictionary.to_pylist()]
            table = table.set_column(0, "action", pa.array(labels).take(coded.indices))
        buffer = io.BytesIO()
        csv.write_csv(table, buffer, csv.WriteOptions(include_header=number == 0))
        text = buffer.getvalue()
        if file.isatty():
            text = "\n".join(map(printable, text.decode().split("\n"))).encode()
        file.write(text)


def _states(
    model: Model, source: str, columns: Sequence[str] | None, reading: dict[str, Any]
) -> Iterator[Any]:
    for path in find_logs(source):
        if not is_store(path):
            yield from read_states(path, columns or model.columns, model.state_dim, **reading)
            continue
        if columns or reading:
            raise ValueError(f"{path} is a store, so reading options have no effect; drop them")
        store = open_store(path)
        require_same_columns(model, Log(store))
        yield from (batch["states"] for batch in store.batches())

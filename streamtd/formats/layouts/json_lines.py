"""JSON Lines, or a JSON array of objects, read by DuckDB with types from the first records."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamtd.errors import DataError
from streamtd.formats import database, names
from streamtd.formats.layouts import text
from streamtd.formats.layouts.columnar import Source
from streamtd.formats.table import LONGEST_LINE, quoted

_BETWEEN = re.compile(r"[\s,]*")
_SAMPLED_ITEMS = 64
_DEEPEST = 16
_LONGEST_RECORD = 2**24  # characters, where a record is not a line
# Some loggers write these only where they are true, so the first records may lack them.
_LATE_FLAGS = ("terminated", "truncated", "done", "terminal", "timeout")


def matches(head: list[str]) -> bool:
    start = "\n".join(line[:100] for line in head[:5])
    return bool(re.search(r'^\s*(\[\s*){0,3}\{\s*["}]', start, re.MULTILINE))


def source_of(path: Path, head: list[str]) -> Source:
    start = "".join(head).lstrip()
    if re.match(r"\[\s*\[", start):
        raise DataError(f"{path}: it nests its records in lists; write one object a line")
    try:
        records = _first_records(path, start.removeprefix("["))
    except DataError:  # an indented record may be longer than the head
        head = text.head(path, _LONGEST_RECORD)
        records = _first_records(path, "".join(head).lstrip().removeprefix("["))
    _require_rows(path, records[0] if records else {})
    in_lines = not start.startswith("[") and bool(re.match(r"[^\r\n]*\}[ \t]*\r?(\n|\Z)", start))
    layout = (
        "array" if start.startswith("[") else "newline_delimited" if in_lines else "unstructured"
    )
    types = _member_types(records, 0)
    policy = _only_policy(path, records)
    largest = (
        min(max(2**22, 8 * max(map(len, head))), LONGEST_LINE) if in_lines else _LONGEST_RECORD
    )

    def read(columns: dict[str, str], rows: int) -> Iterator[pa.RecordBatch]:
        query = (
            "FROM read_json($path, columns = $columns, format = $layout, records = true, "
            "compression = $packing, maximum_object_size = $largest, hive_partitioning = false)"
        )
        packing = text.compression(path) or "uncompressed"
        settings = {"columns": columns, "layout": layout, "packing": packing, "largest": largest}
        try:
            yield from database.batches(query, path, rows, None, **settings)
        except OSError as error:
            raise _refusal(path, str(error), in_lines) from None

    def batches(columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        if policy is not None:
            for batch in read({"policy_batches": types["policy_batches"]}, rows):
                yield _policy_batch(batch.column(0))
            return
        late = [key for key in _LATE_FLAGS if key not in map(str.lower, types)]
        for batch in read(
            {key: types[key] for key in columns} | dict.fromkeys(late, "VARCHAR"), rows
        ):
            if found := [key for key in late if batch.column(key).null_count < batch.num_rows]:
                raise DataError(
                    f"{path}: {quoted(found)} is missing from the first records but comes later; "
                    "write it in every record"
                )
            yield batch.select(columns)

    def locate(row: int) -> str:
        if not in_lines:
            return f"record {row + 1}"
        filled = (number for number, line in enumerate(text.lines(path), 1) if line.strip())
        return f"line {next(islice(filled, row, None), '?')}"

    if not types:
        raise DataError(f"{path}: its records hold no values; check that the export finished")
    schema = next(batches(list(types), 1)).schema
    count = text.estimated_lines(path, head) * len(records) // len(head)
    return Source(path, "JSON", schema, batches, count, locate)


def _first_records(path: Path, start: str) -> list[dict[str, Any]]:
    decoder, at = json.JSONDecoder(), 0
    records: list[dict[str, Any]] = []
    while (at := _BETWEEN.match(start, at).end()) < len(start):  # type: ignore[union-attr]
        try:
            record, at = decoder.raw_decode(start, at)
        except (ValueError, RecursionError) as error:
            if records:  # the sample may stop anywhere; DuckDB reports a real fault
                break
            raise DataError(
                f"{path}: it is not JSON Lines ({error}); write only objects, one a line"
            ) from None
        records += [record] * isinstance(record, dict)
    return records


def _require_rows(path: Path, first: dict[str, Any]) -> None:
    columns = first.values()
    by_row_number = all(isinstance(c, dict) and next(iter(c), "").isdigit() for c in columns)
    if (columns and by_row_number) or {"columns", "data"} <= first.keys():
        raise DataError(
            f"{path}: it is a pandas table that is not saved by rows; save it with "
            "to_json(path, orient='records', lines=True)"
        )


def _member_types(objects: list[dict[str, Any]], depth: int) -> dict[str, str]:
    """DuckDB's type for each key. Ids stay text, since a double would round them."""
    keys = dict.fromkeys(key for record in objects for key in record if key)
    if len(set(map(str.lower, keys))) < len(keys):
        raise OSError(f"some of the keys {quoted(keys)} differ only in letter case; rename them")
    found: dict[str, str] = {}
    for key in keys:
        is_id = names.find("episode", [key]) or names.words(key)[-1:] == ("id",)
        kind = _type([record.get(key) for record in objects], depth + 1, bool(is_id))
        found |= {key: kind} if kind else {}
    return found


def _type(values: list[Any], depth: int, as_text: bool) -> str | None:
    present = [value for value in values if value is not None]
    if not present or depth > _DEEPEST:
        return "VARCHAR"
    if all(isinstance(value, dict) for value in present):
        members = _member_types(present, depth).items()
        listed = ", ".join('"{}" {}'.format(key.replace('"', '""'), kind) for key, kind in members)
        return f"STRUCT({listed})" if listed else None
    if all(isinstance(value, list) for value in present):
        items = [item for value in present[:_SAMPLED_ITEMS] for item in value[:_SAMPLED_ITEMS]]
        if len({isinstance(item, list) for item in items if item is not None}) > 1:
            return "VARCHAR"  # a tuple of scalars and vectors is read from its text
        return (inner := _type(items, depth + 1, as_text)) and f"{inner}[]"
    exact = all(type(v) in (float, bool) or (type(v) is int and abs(v) < 2**53) for v in present)
    return "DOUBLE" if exact and not as_text else "VARCHAR"


def _only_policy(path: Path, records: list[dict[str, Any]]) -> str | None:
    """RLlib nests even a single policy's batch in a MultiAgentBatch."""
    nested = [r["policy_batches"] for r in records if isinstance(r.get("policy_batches"), dict)]
    policies = sorted({policy for batches in nested for policy in batches})
    if len(policies) > 1:
        raise DataError(
            f"{path}: it holds several policies ({quoted(policies)}), each with its own values; "
            "write each policy's batches to a file of its own"
        )
    return policies[0] if policies else None


def _policy_batch(policies: pa.StructArray) -> pa.RecordBatch:
    batch = pa.RecordBatch.from_struct_array(policies.flatten()[0])
    return batch.append_column("type", pa.repeat("SampleBatch", batch.num_rows))


def _refusal(path: Path, error: str, in_lines: bool) -> DataError:
    """DuckDB's line numbers can be off by one, so a line that is not JSON is found here."""
    if in_lines and "Malformed" in error and "newline_delimited" not in error:
        for number, line in enumerate(text.lines(path), 1):
            try:
                json.loads(line if line.strip() else "0")
            except (ValueError, RecursionError) as fault:
                cause = getattr(fault, "msg", "it nests too deeply")
                return DataError(
                    f"{path}, line {number}: it is not JSON ({cause}); mend or remove it"
                )
    remedy = (
        "mend it" if "Malformed" in error else "give every record the first one's keys and types"
    )
    cause = re.sub(r'^.*? Error: | in file ".*?",', "", error.splitlines()[0])
    return DataError(f"{path}: {cause[:300]}; {remedy}")

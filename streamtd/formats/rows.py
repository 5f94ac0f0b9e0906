"""A table's rows by role, with every cell checked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from streamtd.formats import cells
from streamtd.formats.columns import gather, gather_states, not_finite
from streamtd.formats.options import ReadOptions
from streamtd.formats.roles import END_FLAGS, FLAGS, Roles
from streamtd.formats.summary import Summary
from streamtd.formats.table import Chunk, Table, quoted
from streamtd.space import LARGEST

# Role -> one entry a row. "row" holds each row's number in the table, for error messages.
Rows: TypeAlias = dict[str, Any]

_MIX = np.int64(0x2545F4914F6CDD1D)


@dataclass
class Log:
    """A table, and all that the stages of reading it share."""

    table: Table
    roles: Roles
    options: ReadOptions
    summary: Summary
    sides: dict[str, str] = field(default_factory=dict)  # a step log's leaving or arriving roles


class Reread(Exception):
    """What was read so far was read wrongly: start again, sorting or with these options."""

    def __init__(self, sort: bool = False, **options: Any) -> None:
        self.sort, self.options = sort, options


def read_rows(log: Log) -> Iterator[Rows]:
    """The rows in file order. Actions, rewards and next states may still be blank."""
    start = 0
    for chunk in log.table.read(log.roles.used):
        if not (count := _length(next(iter(chunk.values())))):
            continue
        rows = {"row": np.arange(start, start + count)}
        rows |= _values(log, chunk, start)
        rows |= _flags(log, chunk, rows)
        start += count
        log.summary.rows_read(start / max(log.table.rows, 1))
        if (invalid := rows.pop("invalid", None)) is not None and invalid.any():
            log.summary.dropped["marked invalid"] += int(invalid.sum())
            rows = take(rows, ~invalid)
        if len(rows["row"]):
            yield rows
    if not start:
        raise log.table.error("it has no rows of data; check that the export finished")


def take(rows: Rows, which: Any) -> Rows:
    return {key: values[which] for key, values in rows.items()}


def with_following(chunks: Iterable[Rows]) -> Iterator[tuple[Rows, Rows]]:
    """Rows beside the rows that follow them. The last row is followed by a `first` row."""
    held = None
    for rows in chunks:
        if held is not None:
            yield held, take(rows, slice(1))
        if len(rows["row"]) > 1:
            yield take(rows, slice(-1)), take(rows, slice(1, None))
        held = take(rows, [-1])
    if held is not None:
        yield held, held | {"first": np.array([True]), "beyond": np.array([True])}


def shifted(values: np.ndarray, before: Any) -> np.ndarray:
    """Each row's predecessor, given the first row's."""
    return np.concatenate([np.array([before], values.dtype), values[:-1]])


def flagged(rows: Rows) -> np.ndarray:
    return rows["terminated"] | rows["truncated"] | rows["done"]


def blank(values: Any) -> np.ndarray:
    """Which rows have no value at all."""
    if issparse(values) or values.dtype.kind not in "fU":
        return np.zeros(values.shape[0], bool)
    if values.dtype.kind == "U":
        return values == ""
    missing = np.isnan(values if values.ndim == 1 else values[:, 0])
    if values.ndim > 1 and missing.any():
        missing[missing] = np.isnan(values[missing]).all(axis=1)
    return missing


def _length(values: Any) -> int:
    return values.shape[0] if issparse(values) else len(values)


def _values(log: Log, chunk: Chunk, start: int) -> Rows:
    table, roles = log.table, log.roles
    rows = {"state": gather_states(table, chunk, roles["state"], start)}
    if "next_state" in roles:
        rows["next_state"] = gather_states(table, chunk, roles["next_state"], start, table.blanks)
    for role in ("action", "next_action"):
        if role not in roles:
            continue
        if table.fields[roles["action"][0].name].kind == "text":
            rows[role] = cells.labels(chunk[roles[role][0].name])
        else:
            values = gather(table, chunk, roles[role], start)
            rows[role] = values[:, 0] if values.shape[1] == 1 else values
    for role in ("reward", "sample_weight", "step", "time"):
        if role in roles:
            values = gather(table, chunk, roles[role], start)[:, 0].astype(np.float64)
            if (bad := np.abs(values) > LARGEST).any():
                raise table.error(not_finite(roles[role][0], values[bad][0]), start + bad.argmax())
            rows[role] = values
    if "reward_inputs" in roles:
        rows["reward_inputs"] = gather(table, chunk, roles["reward_inputs"], start)
    if ids := roles.columns.get("stream", []) + roles.columns.get("episode", []):
        rows["episode"] = np.int64(0)
    for name, _ in ids:
        try:
            rows["episode"] = rows["episode"] * _MIX + cells.keys(chunk[name], table.decimal)
        except cells.BadCell as bad_id:
            message = f"column {quoted([name])} {bad_id.problem}"
            raise table.error(message, start + bad_id.position) from None
    return rows


def _flags(log: Log, chunk: Chunk, rows: Rows) -> Rows:
    flags = {role: np.zeros(len(rows["row"]), bool) for role in (*END_FLAGS, "closing")}
    for role in (role for role in FLAGS if role in log.roles):
        values = gather(log.table, chunk, log.roles[role], rows["row"][0])[:, 0]
        bad = (values != 0) & (values != 1)
        if role == "invalid":  # only the invalid episodes need carry it
            bad &= ~np.isnan(values)
        if bad.any() and log.table.blanks:  # a row with no step of its own needs no flags
            for other in rows.keys() & {"action", "reward"}:
                bad &= ~(np.isnan(values) & blank(rows[other]))
        if bad.any():
            value = "blank" if np.isnan(values[bad][0]) else f"{values[bad][0]:g}"
            raise log.table.error(
                f"the flag {log.roles.name(role)} is {value}; give 0 or 1, or true or false",
                rows["row"][bad][0],
            )
        if role == "not_done":
            flags["done"] |= values == 0
        else:
            flags[role] = values == 1
    return flags

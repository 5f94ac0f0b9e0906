"""Choosing columns by name or glob, and gathering them into one array."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from streamtd.formats import cells
from streamtd.formats.table import (
    MOST_DENSE_WIDTH,
    MOST_SPARSE_WIDTH,
    Chunk,
    Table,
    TextChunk,
    natural_order,
    quoted,
)
from streamtd.space import LARGEST

_MOST_NAMED = 10_000


class Column(NamedTuple):
    """A whole column, or one part of a vector column."""

    name: str
    part: int | None = None

    def __str__(self) -> str:
        return self.name if self.part is None else f"{self.name}[{self.part}]"


def select(table: Table, patterns: str | Sequence[str], option: str) -> list[Column]:
    """The columns that an option names: by name, as `obs[2]`, by struct or group, or by glob."""
    chosen: list[Column] = []
    for given in [patterns] if isinstance(patterns, str) else patterns:
        for pattern in [given] if named(table, given) else map(str.strip, given.split(",")):
            found = named(table, pattern) or _matching(table, pattern.lower())
            if not found:
                raise table.error(
                    f"no column matches {option} {quoted([pattern])}; the columns are "
                    f"{quoted(table.fields, 30)}"
                )
            chosen += found
    return list(dict.fromkeys(chosen))


def named(table: Table, name: str) -> list[Column]:
    """The column with exactly this name, if there is one."""
    if name in table.fields:
        return [Column(name)]
    part = re.fullmatch(r"(.*)\[(\d{1,9})\]", name)
    if part and part[1] in table.fields and int(part[2]) < table.fields[part[1]].width:
        return [Column(part[1], int(part[2]))]
    return []


def in_order(names: Sequence[str]) -> list[str]:
    """The file's order, except that names which differ only in a number are sorted by it."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"\d+", "#", name), []).append(name)
    if len(families) > 1:  # x1, y1, x2, y2 keeps its pattern
        members = {key: iter(sorted(found, key=natural_order)) for key, found in families.items()}
        return [next(members[re.sub(r"\d+", "#", name)]) for name in names]
    return sorted(names, key=natural_order)


def width(table: Table, columns: Sequence[Column]) -> int:
    return sum(table.fields[name].width if part is None else 1 for name, part in columns)


def part_names(table: Table, columns: Sequence[Column]) -> list[str] | None:
    """A name for each value, or None for one wide array, whose parts go by number."""
    if len(columns) == 1 and width(table, columns) > _MOST_NAMED:
        return None
    names = []
    for column in columns:
        field = table.fields[column.name]
        if column.part is None and field.width > 1:
            names += [f"{column.name}[{part}]" for part in range(field.width)]
        else:
            names.append(str(column))
    return names


def require_usable(table: Table, columns: Sequence[Column], text_allowed: bool = False) -> None:
    for name, _ in columns:
        field = table.fields[name]
        if field.problem or (field.kind == "text" and not text_allowed) or not field.width:
            problem = field.problem or "holds no numbers; encode it as numbers, or leave it out"
            raise table.error(f"column {quoted([name])} {problem}")
    sparse = all(table.fields[name].sparse for name, _ in columns)
    most = MOST_SPARSE_WIDTH if sparse else MOST_DENSE_WIDTH
    if (total := sum(table.fields[name].width for name in {n for n, _ in columns})) > most:
        raise table.error(
            f"{quoted(columns)} has {total:,} values a row, and the limit is {most:,}; "
            "choose fewer with --state"
        )


def gather(table: Table, chunk: Chunk, columns: Sequence[Column], first_row: int) -> Any:
    """The columns side by side, as an (n, width) array with NaN for blanks."""
    if isinstance(chunk, TextChunk) and len(columns) > 1:
        names = [name for name, _ in columns]
        if (plain := cells.plain_numbers(chunk.joined(names), table.decimal)) is not None:
            return plain.reshape(len(columns), -1).T
    whole = {}
    for name in dict.fromkeys(name for name, _ in columns):
        try:
            whole[name] = cells.numbers(chunk[name], table.fields[name], table.decimal)
        except cells.BadCell as bad:
            message = f"column {quoted([name])} {bad.problem}"
            if isinstance(chunk, TextChunk) and chunk[name][bad.position].as_py() == name:
                message = "the header comes again here; remove it, or keep each run in its own file"
            raise table.error(message, first_row + bad.position) from None
    parts = [whole[name] if part is None else whole[name][:, [part]] for name, part in columns]
    if len(parts) == 1:
        return parts[0]
    if any(map(issparse, parts)):
        return hstack([csr_array(part) for part in parts], format="csr")
    return np.concatenate([part.T for part in parts]).T


def gather_states(
    table: Table, chunk: Chunk, columns: Sequence[Column], first_row: int, blank_rows: bool = False
) -> Any:
    """Finite floats. With `blank_rows`, a row may also be all NaN."""
    states = gather(table, chunk, columns, first_row)
    single = states.dtype.kind == "f" and states.dtype.itemsize <= 4
    states = states.astype(np.float32 if single else np.float64, copy=False)
    values = states.data if issparse(states) else states
    if not values.size or (float(values.min()) >= -LARGEST and float(values.max()) <= LARGEST):
        return states
    bad = ~(np.abs(values, dtype=np.float64) <= LARGEST)
    if blank_rows and not issparse(states):
        bad[np.isnan(states).all(axis=1)] = False
    if not bad.any():
        return states
    places = [axis[bad] for axis in states.tocoo().coords] if issparse(states) else bad.nonzero()
    row, part = (int(axis[0]) for axis in places)
    names = part_names(table, columns)
    name = names[part] if names else f"{columns[0].name}[{part}]"
    raise table.error(not_finite(name, values[bad][0]), first_row + row)


def not_finite(name: object, value: float) -> str:
    what = "blank or NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "too large"
    return f"column {quoted([name])} is {what}; mend that value, or remove its episode"


def _matching(table: Table, pattern: str) -> list[Column]:
    same = [name for name in table.fields if name.lower() == pattern]
    inside = (pattern + ".", pattern + "/")
    found = same or [
        name
        for name in table.fields
        if name.lower().startswith(inside) or fnmatchcase(name.lower(), pattern)
    ]
    return [Column(name) for name in in_order(found)]

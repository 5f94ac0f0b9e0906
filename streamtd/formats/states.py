"""Reading only the states of a table, to predict at them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from streamtd.formats.columns import Column, gather_states, named, require_usable, width
from streamtd.formats.detection import open_table
from streamtd.formats.options import ReadOptions
from streamtd.formats.roles import Roles, usual_state
from streamtd.formats.sources import Source, find_logs
from streamtd.formats.table import Table, quoted


def read_states(
    path: Source, names: Sequence[str] | None, dim: int, **options: Any
) -> Iterator[Any]:
    """(n, dim) arrays with a state for each row, in file order.

    Columns are matched to `names`; without names, the usual state columns are taken.
    """
    for log in find_logs(path):
        with open_table(Path(log), ReadOptions.checked(options)) as table:
            columns = usual_state(table, Roles()) if names is None else _by_name(table, names)
            require_usable(table, columns)
            if (found := width(table, columns)) != dim:
                raise table.error(
                    f"its state ({quoted(columns)}) has {found} values, but {dim} are needed; "
                    "give the same columns as in the log"
                )
            row = 0
            for chunk in table.read(list(dict.fromkeys(name for name, _ in columns))):
                states = gather_states(table, chunk, columns, row)
                row += states.shape[0]
                yield states
            if not row:
                raise table.error("it has no rows of data; check that the export finished")


def _by_name(table: Table, names: Sequence[str]) -> list[Column]:
    spelt = {name.lower(): name for name in table.fields}
    columns = []
    for name in names:
        base, bracket, part = name.partition("[")
        found = named(table, name) or named(table, spelt.get(base.lower(), base) + bracket + part)
        if not found:
            raise table.error(
                f"the state column {quoted([name])} is missing; give the columns {quoted(names)} "
                f"(it has {quoted(table.fields, 30)})"
            )
        columns += found
    return [
        column
        for _, run in groupby(columns, key=lambda c: c.name)
        for column in _whole(table, list(run))
    ]


def _whole(table: Table, parts: list[Column]) -> list[Column]:
    """All the parts of a vector, in order, are the vector."""
    name = parts[0].name
    is_whole = [part for _, part in parts] == list(range(table.fields[name].width))
    return [Column(name)] if is_whole else parts

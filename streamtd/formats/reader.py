"""Reading logs as one stream of batches, by running each file through the stages."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import numpy as np

from streamtd.formats.alignment import aligned
from streamtd.formats.autoreset import without_resets
from streamtd.formats.columns import part_names
from streamtd.formats.detection import open_table
from streamtd.formats.ends import with_ends
from streamtd.formats.options import ReadOptions
from streamtd.formats.ordering import with_starts
from streamtd.formats.pairing import paired, transitions
from streamtd.formats.roles import assign_roles
from streamtd.formats.rows import Log, Reread, read_rows
from streamtd.formats.sorting import sorted_rows
from streamtd.formats.summary import Summary
from streamtd.formats.table import quoted

Batches = Iterator[dict[str, Any]]
Result = TypeVar("Result")
_AHEAD = 12  # batches; most are the single rows at chunk edges


def read_logs(
    paths: Sequence[Path],
    options: ReadOptions,
    consume: Callable[[Batches, list[str] | None], Result],
    columns: Sequence[str] | None = None,
    progress: Callable[[float], None] | None = None,
) -> tuple[Result, dict[str, Any]]:
    """Call `consume(batches, state names)`, and return its result and the summary.

    Most logs are in order, so they are streamed on that assumption. If one is not, an exception
    passes through `consume`, which must leave nothing behind, and it is called again. `columns`
    puts the state columns in a given order.
    """
    sort = False
    while True:
        reader = _Reader(paths, options, sort, columns, progress or (lambda share: None))
        try:
            with (
                closing(reader.batches()) as source,
                closing(_read_ahead(source, reader.stopped)) as stream,
            ):
                first = next(stream)
                return consume(chain([first], stream), reader.columns), reader.summary.result()
        except Reread as again:
            sort, options = sort or again.sort, replace(options, **again.options)


def _read_ahead(batches: Batches, stopped: Event) -> Generator[dict[str, Any], None, None]:
    """Read in a second thread, while the first writes."""
    thread = ThreadPoolExecutor(1)
    try:
        coming = deque(thread.submit(next, batches, None) for _ in range(_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, batches, None))
            yield batch
    finally:
        stopped.set()
        thread.shutdown(cancel_futures=True)


class _Reader:
    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        sort: bool,
        columns: Sequence[str] | None,
        progress: Callable[[float], None],
    ) -> None:
        self.paths, self.options, self.sort = paths, options, sort
        self.columns = None if columns is None else list(columns)
        self.finished = 0
        self.progress, self.stopped = progress, Event()
        self.summary = Summary(self._rows_read)
        self.form: dict[str, str] = {}

    def batches(self) -> Generator[dict[str, Any], None, None]:
        for path in self.paths:
            with open_table(path, self.options) as table:
                options = ReadOptions(**table.conventions | self.options.given())
                log = Log(table, assign_roles(table, options), options, self.summary)
                order = self._column_order(log)
                for batch in self._transitions(log):
                    if order is not None:
                        batch |= {key: batch[key][:, order] for key in ("states", "next_states")}
                    self._require_same_form(log, batch)
                    self.summary.add_batch(batch)
                    if self.summary.is_settled:
                        yield batch
                self.summary.add_file(table, log.roles, log.sides)
            self.finished += 1
        self.summary.require_settled()
        if not self.summary.totals["transitions"]:
            raise self.summary.no_transitions(table)

    def _rows_read(self, share: float) -> None:
        if self.stopped.is_set():  # a sort reads a whole file before its first batch
            raise CancelledError
        self.progress((self.finished + min(share, 1)) / len(self.paths))

    def _transitions(self, log: Log) -> Batches:
        rows = read_rows(log)
        sort = self.sort and ("episode" in log.roles or "stream" in log.roles)
        if sort:
            rows = sorted_rows(log, rows)
            by_step = "episode" in log.roles and ("step" in log.roles or "time" in log.roles)
            order = "by step" if by_step else "in the file's order"
            self.summary.note(f"each episode's rows were brought together, {order}")
        rows = with_starts(log, rows, sort)
        if log.roles.is_step_log:
            rows = aligned(log, rows)
        return transitions(log, with_ends(log, paired(log, without_resets(log, rows))))

    def _column_order(self, log: Log) -> np.ndarray | None:
        """Where the earlier logs' state columns are in this one, if they are elsewhere."""
        names = part_names(log.table, log.roles["state"])
        if self.columns is None and not self.finished:
            self.columns = names
        if names is None or self.columns is None or names == self.columns:
            return None
        places = {name.lower(): place for place, name in enumerate(names)}
        if sorted(places) != sorted(name.lower() for name in self.columns):
            raise log.table.error(
                f"its state columns are {quoted(names)}, but the earlier data has "
                f"{quoted(self.columns)}; choose the same with --state, or ingest it apart"
            )
        return np.array([places[name.lower()] for name in self.columns])

    def _require_same_form(self, log: Log, batch: dict[str, Any]) -> None:
        form = {"states": f"{batch['states'].shape[1]} state columns"}
        for key in ("actions", "next_actions", "sample_weights"):
            label = key.replace("_", " ")
            if (values := batch.get(key)) is None:
                form[key] = f"no {label}"
            else:
                kind = "text" if values.dtype.kind == "U" else f"{values[0].size} number(s)"
                form[key] = f"{label} of {kind}"
        self.form = self.form or form
        for key, earlier in self.form.items():
            if form[key] != earlier:
                raise log.table.error(
                    f"it has {form[key]}, but earlier files have {earlier}; read them with the "
                    "same columns, or ingest it apart"
                )

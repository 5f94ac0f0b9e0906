"""Finding where episodes start, and whether their rows are together and in order."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamtd.formats import names
from streamtd.formats.columns import not_finite
from streamtd.formats.roles import END_FLAGS
from streamtd.formats.rows import Log, Reread, Rows, blank, flagged, shifted

_MOST_REMEMBERED = 200_000
_ENOUGH_STEPS = 4


def with_starts(log: Log, chunks: Iterable[Rows], is_sorted: bool) -> Iterator[Rows]:
    """Add `first` (an episode starts here) and `advance` (steps since the row before).

    Raises Reread on finding an episode's rows apart or out of order.
    """
    clock = _Clock(log, is_sorted)
    ids = _Ids()
    previous_id, after_end = None, False
    for rows in chunks:
        first = np.zeros(len(rows["row"]), bool)
        if "episode" in rows:
            first = rows["episode"] != shifted(rows["episode"], previous_id or 0)
        first[0] |= previous_id is None
        previous_id = rows["episode"][-1] if "episode" in rows else 0
        if "episode" in rows and not is_sorted and ids.may_repeat(rows["episode"][first]):
            _require_unambiguous_return(log, first, ids)
            raise Reread(sort=True)
        first |= rows.pop("starts", False)
        if is_sorted and "episode" in log.roles and clock.role not in rows:
            _require_ends_last(log, rows, ~first & shifted(flagged(rows), after_end))
        after_end = flagged(rows)[-1]
        yield rows | clock.advance(rows, first)


class _Ids:
    """Notices an id that comes back. Rising ids need no memory; others are kept, up to a limit."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.highest: int | None = None
        self.rising = True
        self.returned = False

    def may_repeat(self, ids: np.ndarray) -> bool:
        if not len(ids):
            return False
        self.rising &= bool((ids[1:] > ids[:-1]).all())
        self.rising &= self.highest is None or bool(ids[0] > self.highest)
        self.highest = ids[-1]
        if len(self.seen) > _MOST_REMEMBERED:
            return not self.rising
        expected = len(self.seen) + len(ids)
        self.seen.update(ids.tolist())
        self.returned = len(self.seen) < expected
        return self.returned


def _require_unambiguous_return(log: Log, first: np.ndarray, ids: _Ids) -> None:
    """Two runs in one file reuse ids, and without steps or flags they would be joined."""
    marked = any(role in log.roles for role in (*END_FLAGS, "closing", "starts", "step", "time"))
    alternating = first.mean() > 0.5
    if log.roles.is_step_log and ids.returned and not (marked or alternating or log.options.step):
        raise log.table.error(
            "an episode's id comes back after other episodes, and no step column says whether it "
            "goes on or is another episode; pass --step none if it goes on, or name the columns "
            "that tell them apart with --episode"
        )


def _require_ends_last(log: Log, rows: Rows, after_end: np.ndarray) -> None:
    """With no step column, only the file's order says which row follows which."""
    goes_on = after_end & ~flagged(rows) & ~_is_final_state(rows)
    if log.roles.is_step_log and goes_on.any() and not (log.options.step or log.options.autoreset):
        raise log.table.error(
            "this row comes after its episode's end, so the rows seem shuffled; name the column "
            "that orders them with --step, or pass --step none if the file's order is right",
            rows["row"][goes_on][0],
        )


def _is_final_state(rows: Rows) -> np.ndarray:
    return rows["closing"] | blank(rows.get("action", rows.get("reward", rows["row"])))


class _Clock:
    """Follows the step or time column. A step column also shows gaps and restarts."""

    def __init__(self, log: Log, is_sorted: bool) -> None:
        self.log, self.is_sorted = log, is_sorted
        self.role = "step" if "step" in log.roles else "time"
        self.previous = np.nan
        self.origin: float | None = None
        self.stride: float | None = None

    def advance(self, rows: Rows, first: np.ndarray) -> Rows:
        advance = np.ones(len(first), np.int64)
        if self.role not in rows:
            return {"first": first, "advance": advance}
        steps = rows[self.role]
        if self.is_sorted and "episode" in self.log.roles:
            self._require_placed(rows)
        change = np.where(first, np.nan, steps - shifted(steps, self.previous))
        self.previous = steps[-1]
        self.origin = max(steps[0], 1) if self.origin is None else self.origin
        counts = self._counts(steps)
        back = change <= 0 if counts else change < 0
        if back.any():
            first = first | self._restarts(rows, back, change)
        if counts and (forward := change > 0).any():
            advance[forward] = np.ceil(change[forward] / self._stride(change[forward]))
        return {"first": first, "advance": advance}

    def _require_placed(self, rows: Rows) -> None:
        """A blank sorts last, which is right only for a final state."""
        unplaced = np.isnan(rows[self.role]) & ~_is_final_state(rows)
        if unplaced.any():
            message = not_finite(self.log.roles[self.role][0], np.nan)
            raise self.log.table.error(message, rows["row"][unplaced][0])

    def _stride(self, changes: np.ndarray) -> float:
        """How far the column moves in one step: 1, unless it keeps to a longer stride."""
        if self.stride is None:
            kept_to = len(changes) >= _ENOUGH_STEPS and np.median(changes) == changes.min()
            self.stride = changes.min() if kept_to else 1
            if self.stride > 1 and self.log.roles.is_step_log:
                name = self.log.roles.name(self.role)
                self.log.summary.note(f"{name} rises by {self.stride:g}, which counts as one step")
        return self.stride

    def _counts(self, steps: np.ndarray) -> bool:
        """Whether the column counts steps, where a time only orders them."""
        name = names.squashed(self.log.roles[self.role][0].name)
        if name == "iteration":
            return self.log.roles.is_step_log
        return name not in names.USUAL["time"] and not (steps != np.rint(steps))[steps > 0].any()

    def _restarts(self, rows: Rows, back: np.ndarray, change: np.ndarray) -> np.ndarray:
        log, steps = self.log, rows[self.role]
        name = log.roles.name(self.role)
        if "episode" in log.roles:
            if not self.is_sorted:
                raise Reread(sort=True)
            raise log.table.error(
                f"{name} is {steps[back][0]:g} twice in one episode; remove the repeated row, name "
                "all the columns that identify an episode with --episode, or pass --step none",
                rows["row"][back][0],
            )
        if log.roles.is_step_log and (astray := back & (steps > self.origin)).any():
            raise log.table.error(
                f"{name} goes back to {steps[astray][0]:g}, and no column says which episode a row "
                "belongs to; name one with --episode, or sort the rows",
                rows["row"][astray][0],
            )
        return back

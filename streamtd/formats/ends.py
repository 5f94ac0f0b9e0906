"""Settling whether each episode terminated or was truncated. That is never guessed."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamtd.formats import names
from streamtd.formats.rows import Log, Rows, flagged, shifted


def with_ends(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Make `terminated` and `truncated` exclusive and complete, or record that they are not."""
    ends = _Ends(log)
    for rows in chunks:
        yield ends.settle(rows)
    ends.require_known_boundaries()


class _Ends:
    def __init__(self, log: Log) -> None:
        self.log, roles = log, log.roles
        self.limit, self.meaning = log.options.step_limit, log.options.done_means
        self.has_done = "done" in roles or "not_done" in roles
        self.unflagged = not (self.has_done or "terminated" in roles)
        self.loose = (
            "terminated" in roles
            and names.squashed(roles["terminated"][0].name) in names.LOOSE_TERMINALS
            and log.options.terminated is None
            and not (self.has_done or "truncated" in roles or "closing" in roles)
        )
        # Whether the log shows where its time limits fall. More may turn up in the rows.
        marks = ("episode", "starts", "closing", "truncated")
        self.delimited = self.has_done or any(role in roles for role in marks)
        self.after_last, self.after_terminal, self.elapsed = True, False, 0
        self.longest = self.flags = 0
        self.highest_step = -np.inf
        self.lowest_step = np.inf
        self.after_end = self.ends_flagged = False

    def settle(self, rows: Rows) -> Rows:
        elapsed = self._elapsed(rows)
        if self.limit and not self.delimited:
            rows, elapsed = self._split(rows, elapsed, self.limit)
        steps = ~rows["closing"]
        last, has_next = rows["last"], rows["has_next"]
        ends = flagged(rows)
        at_limit = self._at_limit(rows, elapsed) & steps
        terminated, truncated = self._causes(rows, last & steps, at_limit, elapsed)
        if self.log.options.autoreset == "same-step":
            has_next = has_next & ~(ends | at_limit)
        self._count(rows, ends, terminated)
        self.longest = max(self.longest, int(elapsed.max()))
        if self.log.roles.is_step_log:  # a final state follows, so the episode is over
            truncated = truncated | (rows["last"] & rows["has_next"])
        truncated = truncated & ~terminated
        return rows | {
            "terminated": terminated,
            "truncated": truncated,
            "last": last,
            "has_next": has_next,
        }

    def require_known_boundaries(self) -> None:
        """Without ids, a time limit that left no mark would pair two episodes' rows."""
        log = self.log
        one_episode = self.flags == self.ends_flagged and (self.ends_flagged or "step" in log.roles)
        said = self.limit or self.meaning or log.options.episode is not None
        if not log.roles.is_step_log or self.delimited or one_episode or said:
            return
        if self.unflagged:
            raise log.table.error(
                "nothing shows where its episodes end; name their id column with --episode, pass "
                "--step-limit N if each has N rows, or --episode none if it is one long episode"
            )
        raise log.table.error(
            f"{log.roles.name('terminated')} marks {self.flags:,} real ends, but nothing marks "
            f"time limits (the longest run without an end has {self.longest:,} steps); pass "
            "--step-limit N with the environment's limit, or --done-means terminated if it has none"
        )

    def _elapsed(self, rows: Rows) -> np.ndarray:
        """The steps of each row's episode up to and including it."""
        starts = shifted(rows["last"], self.after_last)
        advance = np.where(starts, 1, rows["advance"])
        total = self.elapsed + np.cumsum(advance)
        elapsed = total - np.maximum.accumulate(np.where(starts, total - 1, 0))
        self.after_last, self.elapsed = rows["last"][-1], elapsed[-1]
        return elapsed

    def _split(self, rows: Rows, elapsed: np.ndarray, limit: int) -> tuple[Rows, np.ndarray]:
        """End an episode at every time limit, in a log that does not mark them."""
        has_final_row = "arriving" in self.log.sides.values()
        elapsed = (elapsed - 1) % (limit + has_final_row) + 1
        closing = rows["closing"] | (elapsed > limit)
        has_next = rows["has_next"] & ~closing
        if self.log.roles.is_step_log and not has_final_row:  # the next row has been reset
            has_next &= rows["last"] | (elapsed < limit)
        last = rows["last"] | (elapsed >= limit)
        return rows | {"closing": closing, "has_next": has_next, "last": last}, elapsed

    def _at_limit(self, rows: Rows, elapsed: np.ndarray) -> np.ndarray:
        if self.limit is None:
            return np.zeros(len(elapsed), bool)
        # A last row without a next state may be the final state, and no step of its own.
        final_state = rows["last"] & ~rows["has_next"] & ~flagged(rows)
        if (over := ~rows["closing"] & (elapsed - final_state > self.limit)).any():
            raise self.log.table.error(
                f"this episode goes on past --step-limit {self.limit}; give the environment's own "
                "limit, or pass --done-means",
                rows["row"][over][0],
            )
        return rows["last"] & ((elapsed >= self.limit) | self._counter_at_limit(rows))

    def _counter_at_limit(self, rows: Rows) -> np.ndarray | bool:
        """An episode whose start was not logged still shows the limit in its step column."""
        if "step" not in rows or np.isnan(rows["step"]).all():
            return False
        self.lowest_step = min(self.lowest_step, np.nanmin(rows["step"]))
        self.highest_step = max(self.highest_step, np.nanmax(rows["step"]))
        final = (self.limit or 0) - (self.lowest_step != 1)
        return self.highest_step <= final + 1 and rows["step"] == final

    def _causes(
        self, rows: Rows, last: np.ndarray, at_limit: np.ndarray, elapsed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        roles, summary = self.log.roles, self.log.summary
        terminated, truncated, done = rows["terminated"], rows["truncated"], rows["done"]
        meaning = self.meaning or ("terminated" if self.limit else None)
        if self.loose:
            terminated, done = terminated & False, terminated
            if meaning is None:
                summary.loose_ends.update(elapsed[done].tolist())
            meaning = meaning or "terminated"
        elif self.unflagged:
            done = last & (self.delimited | ~rows["at_file_end"]) & ~truncated
            if meaning is None:
                summary.unflagged_ends.update(elapsed[done].tolist())
                return terminated, truncated | (done & roles.is_step_log)
        elif "terminated" in roles:
            meaning = "truncated"
        elif "truncated" in roles:
            return done & ~truncated, truncated | at_limit
        if self.limit and (done.any() or not self.unflagged):
            self._require_countable(rows, at_limit)
        if meaning is None and done.any():
            summary.unsettled(self.log.table, roles, elapsed[done].tolist())
        real = done & ~at_limit & (meaning == "terminated")
        return terminated | real, truncated | at_limit | (done & ~real)

    def _require_countable(self, rows: Rows, at_limit: np.ndarray) -> None:
        counted = "step" in rows and "episode" in self.log.roles
        if not self.has_done or "terminated" in self.log.roles or counted:
            return
        if (broken := rows["broken"] & ~at_limit).any():
            raise self.log.table.error(
                "the next row does not go on from this one, so steps cannot be counted for "
                "--step-limit; name the episode and step columns, or pass --done-means",
                rows["row"][broken][0],
            )

    def _count(self, rows: Rows, ends: np.ndarray, terminated: np.ndarray) -> None:
        repeated = terminated & shifted(terminated, self.after_terminal) & ~rows["first"]
        self.log.summary.repeated_terminals += int(repeated.sum())
        after_end = shifted(ends, self.after_end)
        self.after_terminal, self.after_end = terminated[-1], bool(ends[-1])
        self.ends_flagged = bool(ends[-1] or (after_end[-1] and rows["closing"][-1]))
        self.flags += int(ends.sum())
        if self.limit is None:
            restarts = rows["first"] & (rows["row"] > 0) & ("stream" not in self.log.roles)
            blank_ends = rows["closing"] & ~after_end & ~rows["at_file_end"]
            self.delimited |= bool((restarts & ("step" in rows or "time" in rows)).any())
            self.delimited |= bool(blank_ends.any())

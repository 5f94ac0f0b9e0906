"""The rows that a vector environment logs when it resets itself.

A next-step reset adds a row that goes from the final state to the new one with reward 0. A
same-step reset logs the new state as the last step's next state.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from scipy.sparse import issparse, vstack

from streamtd.formats.rows import Log, Reread, Rows, flagged, shifted, take, with_following
from streamtd.space import equal_rows

_MOSTLY = 0.6  # where one environment's rows meet another's, the pattern has exceptions
_JUMP = 3.0  # a reset moves some state column this many times further than a step does
_SAMPLE = 256
_MOST_REMEMBERED = 4096


def without_resets(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Apply --autoreset; without it, stop where the rows look like resets."""
    mode = log.options.autoreset
    if mode == "next-step":
        yield from _without_added_rows(log, chunks)
    elif mode is not None:
        yield from chunks
    else:
        evidence = _Evidence()
        for rows, following in with_following(chunks):
            evidence.add(rows, following)
            yield rows
        evidence.judge(log)


def _without_added_rows(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    after_end = after_added = was_first = False
    final_state, distant = None, _FinalStates()
    for rows in chunks:
        ends = flagged(rows)
        added = shifted(ends, after_end) & ~ends & (rows.get("reward", 0) == 0)
        if log.roles.is_step_log:  # the added row holds the final state, which is needed
            first = rows["first"] & ~added | shifted(added, after_added)
            advance = np.where(added, 1, rows["advance"])
            yield rows | {"closing": rows["closing"] | added, "first": first, "advance": advance}
        else:
            finals = rows["next_state"]
            stack = vstack if issparse(finals) else np.concatenate
            before = stack([finals[:1] if final_state is None else final_state, finals[:-1]])
            added &= equal_rows(rows["state"], before)
            added |= distant.starts_from(rows, ends) & ~ends & (rows.get("reward", 0) == 0)
            final_state = finals[-1:]
            log.summary.dropped["added by an automatic reset"] += int(added.sum())
            first = rows["first"] | shifted(added & rows["first"], was_first)
            was_first = added[-1] and rows["first"][-1]
            if not added.all():
                yield take(rows | {"first": first}, ~added)
        after_end, after_added = ends[-1], added[-1]


class _FinalStates:
    """Recent final states, for interleaved logs, where a reset's row is not next to its end."""

    def __init__(self) -> None:
        self.recent = np.empty(0)
        self.previous = np.nan

    def starts_from(self, rows: Rows, ends: np.ndarray) -> np.ndarray:
        """Remember these ends, and find the rows that start from one that is not just above."""
        found = np.zeros(len(ends), bool)
        if "next_state" not in rows or issparse(rows["state"]):
            return found
        states, next_states = rows["state"], rows["next_state"]
        finals = next_states[ends]
        finals = finals[(finals != np.rint(finals)).any(axis=1)]  # whole numbers recur by chance
        self.recent = np.r_[self.recent[-_MOST_REMEMBERED:], _fingerprints(finals)]
        apart = np.flatnonzero(states[:, 0] != shifted(next_states[:, 0], self.previous))
        self.previous = next_states[-1, 0]
        if len(apart) and len(self.recent):
            known, prints = np.sort(self.recent), _fingerprints(states[apart])
            found[apart] = known.take(known.searchsorted(prints), mode="clip") == prints
        return found


def _fingerprints(states: np.ndarray) -> np.ndarray:
    return reduce(lambda total, column: total * np.pi + column, states.T[:16].astype(np.float64))


@dataclass
class _Moves:
    """The mean distance that each state column moves, over a sample of steps."""

    count: int = 0
    total: np.ndarray | float = 0.0

    def add(self, states: np.ndarray, next_states: np.ndarray, which: np.ndarray) -> None:
        if self.count < _SAMPLE and len(at := np.flatnonzero(which)[:_SAMPLE]):
            self.count += len(at)
            self.total += np.nan_to_num(abs(next_states[at] - states[at]).sum(axis=0))

    def dwarfs(self, ordinary: "_Moves") -> bool:
        if not (self.count and ordinary.count):
            return False
        mean, usual = self.total / self.count, np.asarray(ordinary.total / ordinary.count)
        return bool(np.any((mean > _JUMP * usual) & (usual > 0)))


@dataclass
class _Evidence:
    """Counts over the ends that have a row after them."""

    ends: int = 0
    idle: int = 0  # the next row goes on from the final state, with reward 0
    timeouts: int = 0
    chained_timeouts: int = 0
    rows: int = 0
    zero_rewards: int = 0
    ordinary: _Moves = field(default_factory=_Moves)
    at_timeout: _Moves = field(default_factory=_Moves)
    after_end: _Moves = field(default_factory=_Moves)
    finals: _FinalStates = field(default_factory=_FinalStates)
    timed_out: _FinalStates = field(default_factory=_FinalStates)
    follows_end: bool = False

    def add(self, rows: Rows, following: Rows) -> None:
        if "beyond" in following or "reward" not in rows:
            return
        states, next_states = (
            rows["state"],
            rows["next_state"] if "next_state" in rows else following["state"],
        )
        ends = flagged(rows) & ~rows["closing"] & ~following["closing"]
        at = np.flatnonzero(ends)
        chained = equal_rows(next_states[at], following["state"][at])
        timeout = ~rows["terminated"][at]
        self.ends += len(at)
        self.idle += int((chained & (following["reward"][at] == 0) & ~flagged(following)[at]).sum())
        self.timeouts += int(timeout.sum())
        self.chained_timeouts += int((timeout & chained).sum())
        self.rows += len(ends)
        self.zero_rewards += int((rows["reward"] == 0).sum())
        distant = self.finals.starts_from(rows, ends)
        self.idle += int((distant & ~ends & (rows["reward"] == 0)).sum())
        self.chained_timeouts += int(
            self.timed_out.starts_from(rows, ends & ~rows["terminated"]).sum()
        )
        follows_end = shifted(ends, self.follows_end) | distant
        self.follows_end = ends[-1]
        within = ~following["first"] | ("next_state" in rows)
        self.ordinary.add(states, next_states, ~ends & ~follows_end & within)
        self.at_timeout.add(states, next_states, ends & ~rows["terminated"])
        self.after_end.add(states, next_states, follows_end & ~ends & within)

    def judge(self, log: Log) -> None:
        if self.idle and self.idle >= _MOSTLY * self.ends:
            others = (self.zero_rewards - self.idle + 1) / max(self.rows - self.idle, 1)
            no_accident = min(max(others, 0), 1) ** self.idle < 0.01
            jumps = self.after_end.dwarfs(self.ordinary)
            if no_accident and not log.roles.is_step_log:
                raise Reread(autoreset="next-step")
            signs = no_accident + jumps + (self.idle >= 3 or not log.roles.is_step_log)
            if signs >= 2:
                raise log.table.error(
                    f"after {self.idle} of {self.ends} episode ends, the next row has reward 0 and "
                    "looks like a reset, not a step; pass --autoreset next-step if a vector "
                    "environment added these rows, or --autoreset none if they are real"
                )
        if log.roles.is_step_log or not self.chained_timeouts >= _MOSTLY * self.timeouts > 0:
            return
        finding = (
            f"at {self.chained_timeouts} of {self.timeouts} episode ends, the next state is the "
            "following episode's first state"
        )
        if log.options.done_means == "terminated" and "truncated" not in log.roles:
            return
        if self.at_timeout.dwarfs(self.ordinary):
            raise log.table.error(
                f"{finding}, so the true one is lost; pass --autoreset same-step to drop the "
                "truncated steps, or --autoreset none if the task really goes on"
            )
        log.summary.note(f"{finding}; if a reset put it there, pass --autoreset same-step")

"""What reading some logs found: the counts, the dropped rows and what a user should know."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unicodedata import normalize

import numpy as np
from scipy.sparse import issparse

from streamtd.errors import DataError
from streamtd.formats.roles import Roles
from streamtd.formats.table import Table, quoted
from streamtd.space import MOST_ACTIONS

GAP = "before a gap in the steps"
_FIRST_SHOWN = 3
_VALUES_SHOWN = 16
_NAMES_SHOWN = 1000
_ENOUGH_ENDS = 5000


class Summary:
    """Filled in by the stages of reading, over all files."""

    def __init__(self, rows_read: Callable[[float], None]) -> None:
        self.rows_read = rows_read  # told the share of the current file that has been read
        self.totals: dict[str, Any] = dict.fromkeys(
            ("transitions", "episodes", "terminated", "truncated", "reward_sum", "state_dim"), 0
        )
        self.dropped: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()
        self.chain_breaks = self.repeated_terminals = self.next_episode = 0
        # Episode length -> how many ended there.
        self.loose_ends: Counter[int] = Counter()
        self.unflagged_ends: Counter[int] = Counter()
        self._unsettled_ends: Counter[int] = Counter()
        self._unsettled: tuple[Table, str] | None = None
        self._actions: Counter[Any] | str | None = None
        self._layouts: dict[str, dict[str, Any]] = {}
        self._first: list[dict[str, Any]] = []
        self._notes: dict[str, None] = {}
        self._last_episode = -1

    def note(self, message: str) -> None:
        self._notes[message] = None

    def unsettled(self, table: Table, roles: Roles, lengths: list[int]) -> None:
        """Record ends of unknown cause. Reading goes on a little, for the evidence."""
        flag = roles.name("done" if "done" in roles else "not_done")
        self._unsettled = self._unsettled or (table, flag)
        self._unsettled_ends.update(lengths)
        if self._unsettled_ends.total() > _ENOUGH_ENDS:
            self.require_settled()

    @property
    def is_settled(self) -> bool:
        return self._unsettled is None

    def require_settled(self) -> None:
        if self._unsettled is None:
            return
        table, flag = self._unsettled
        ends = self._unsettled_ends
        if _shows_limit(ends):
            remedy = f"--step-limit {max(ends)} if that is the time limit, or else --done-means"
        else:
            remedy = "--step-limit N with the time limit, or --done-means"
        raise table.error(
            f"{flag} does not say whether an episode really ended or ran out of time, and "
            f"{_evidence(ends)}; pass {remedy} terminated (all are real ends) or --done-means "
            "truncated (none is)"
        )

    def add_batch(self, batch: dict[str, Any]) -> None:
        """Count a batch, and number its episodes without gaps."""
        ids, totals = batch["episodes"], self.totals
        new = np.diff(ids, prepend=self._last_episode) != 0
        self._last_episode = ids[-1]
        batch["episodes"] = totals["episodes"] - 1 + np.cumsum(new)
        totals["transitions"] += len(ids)
        totals["episodes"] += int(new.sum())
        totals["terminated"] += int(batch["terminated"].sum())
        totals["truncated"] += int(batch["truncated"].sum())
        totals["reward_sum"] += float(batch["rewards"].sum())
        totals["state_dim"] = batch["states"].shape[1]
        if "actions" in batch:
            self._add_actions(batch["actions"])
        for row in range(min(len(ids), _FIRST_SHOWN - len(self._first))):
            self._first.append(_shown(batch, row))

    def add_file(self, table: Table, roles: Roles, sides: dict[str, str]) -> None:
        columns = {
            role: [str(column) for column in found[:_NAMES_SHOWN]]
            for role, found in roles.columns.items()
            if found and role != "reward_inputs"
        }
        if roles.reward:
            columns["reward"] = [roles.reward.text]
        self.dropped.update(table.skipped)
        used = set(roles.used)
        ignored = [name or "(unnamed)" for name in table.fields if name not in used]
        self._notes |= dict.fromkeys(roles.notes)
        rows = "one transition a row"
        if roles.is_step_log:
            rows = ", ".join(["one step a row", *map(" ".join, sides.items())])
        layout = {
            "format": table.format,
            "rows": rows,
            "columns": dict(sorted(columns.items(), key=lambda item: _rank(item[0]))),
            "ignored": ignored[:_NAMES_SHOWN],
        }
        self._layouts.setdefault(repr(layout), {"files": []} | layout)["files"].append(
            str(table.path)
        )

    def result(self) -> dict[str, Any]:
        """Everything, as plain values."""
        actions: Any = self._actions
        if isinstance(actions, Counter):
            actions = {str(label): actions[label] for label in sorted(actions, key=_label_order)}
        return self.totals | {
            "actions": actions,
            "chain_breaks": self.chain_breaks,
            "dropped": dict(+self.dropped),
            "kept": dict(+self.kept),
            "layouts": list(self._layouts.values()),
            "first": self._first,
            "notes": [*self._notes, *self._notes_on_ends(), *_notes_on_labels(actions)],
        }

    def no_transitions(self, table: Table) -> DataError:
        reasons = "; ".join(f"{count:,} {why}" for why, count in (self.dropped + self.kept).items())
        return table.error(
            f"no transition could be made from its rows ({reasons}); check --episode and --step"
        )

    def _add_actions(self, actions: np.ndarray) -> None:
        counts = Counter() if self._actions is None else self._actions
        if isinstance(counts, Counter) and actions.ndim == 1 and actions.dtype.kind != "f":
            labels, found = np.unique(actions, return_counts=True)
            counts.update(dict(zip(labels.tolist(), found.tolist())))
            if len(counts) <= MOST_ACTIONS:
                self._actions = counts
                return
        self._actions = f"continuous, {actions[0].size} a step"

    def _notes_on_ends(self) -> list[str]:
        notes = []
        if self.unflagged_ends.total() > 1:
            notes.append(
                f"no column says why episodes end, so none counts as terminated "
                f"({_evidence(self.unflagged_ends)}); if some really ended, pass --step-limit N "
                "or --done-means terminated"
            )
        if _shows_limit(self.loose_ends):
            notes.append(
                f"every terminal flag counts as a real end, though {_evidence(self.loose_ends)}; "
                f"if that is a time limit, pass --step-limit {max(self.loose_ends)}"
            )
        if self.dropped[GAP]:
            notes.append("rows are not paired across a gap in the steps; --step none pairs them")
        if self.chain_breaks > max(self.totals["transitions"] // 2, _FIRST_SHOWN):
            notes.append(
                "most next states are not the following row's state; unless the rows are shuffled, "
                "check the columns, or choose them with --state and --next-state"
            )
        if self.repeated_terminals:
            notes.append(
                f"{self.repeated_terminals:,} terminated steps come straight after another; each "
                "counts as an episode of one step"
            )
        return notes


def _notes_on_labels(actions: Any) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for label in actions if isinstance(actions, dict) else ():
        other = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            yield f"{quoted([other, label])} count as two actions; if one, spell them alike"


def _shows_limit(lengths: Counter[int]) -> bool:
    return bool(lengths) and lengths[max(lengths)] > max(1, lengths.total() // 50)


def _evidence(lengths: Counter[int]) -> str:
    longest, total = max(lengths), lengths.total()
    if _shows_limit(lengths):
        return f"{lengths[longest]:,} of {total:,} episodes end at exactly {longest} steps"
    if total == 1:
        return f"its one finished episode has {longest} steps"
    return f"its {total:,} episodes have {min(lengths)} to {longest} steps"


def _label_order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _rank(role: str) -> int:
    leading = ("state", "next_state", "action", "next_action", "reward", "episode", "step")
    return leading.index(role) if role in leading else len(leading)


def _shown(batch: dict[str, Any], row: int) -> dict[str, Any]:
    shown = {}
    for key in ("states", "actions", "rewards", "next_states", "terminated", "truncated"):
        if (values := batch.get(key)) is not None:
            cell = values[[row], :_VALUES_SHOWN] if values.ndim > 1 else values[[row]]
            shown[key.removesuffix("s")] = (cell.toarray() if issparse(cell) else cell)[0].tolist()
    return shown

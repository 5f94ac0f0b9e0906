"""Which row of a step log holds a step's action and reward.

After this stage they leave their row's state, and a `closing` row holds only a final state.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from streamtd.errors import DataError
from streamtd.formats.roles import END_FLAGS
from streamtd.formats.rows import Log, Rows, blank, flagged, shifted, with_following

_TRAVEL_TOGETHER = {
    "action": ("action", "next_action", "action_row"),
    "reward": ("reward", "reward_inputs", "sample_weight", "reward_row"),
}
_ENOUGH_EPISODES = 1000


def aligned(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    chunks = iter(chunks)
    if (head := next(chunks, None)) is None:
        return
    sides = _sides(log, head)
    arriving = [role for role, side in sides.items() if side == "arriving"]
    log.sides = {role: side or "leaving" for role, side in sides.items()}
    assumed = [role for role, side in sides.items() if side is None]
    after_closing, episodes, blank_ends = False, 0, 0
    for rows, following in with_following(_numbered(chain([head], chunks))):
        closing = rows["closing"] | _closing(log, rows, following, arriving)
        first = rows["first"] | shifted(closing, after_closing)
        after_closing, episodes = closing[-1], episodes + int(first.sum())
        _require_last(log, rows, following, closing)
        blank_ends += _blank_ends(log, rows, closing | following["first"], arriving)
        if assumed and episodes > max(_ENOUGH_EPISODES, 2 * blank_ends):
            break
        moved = [key for role in arriving for key in _TRAVEL_TOGETHER[role] if key in rows]
        yield rows | {key: following[key] for key in moved} | {"closing": closing, "first": first}
    if assumed and episodes > 2 * blank_ends:  # a stray blank shows nothing
        raise _question(log, assumed)


def _numbered(chunks: Iterable[Rows]) -> Iterator[Rows]:
    for rows in chunks:
        yield rows | {"action_row": rows["row"], "reward_row": rows["row"]}


def _sides(log: Log, head: Rows) -> dict[str, str | None]:
    """Each role's side, where an option or a blank first row gives it."""
    options, roles = log.options, log.roles
    given = {"action": options.action_row, "reward": options.reward_row or options.action_row}
    depends_on_row = any(role in roles for role in ("reward", "reward_inputs", *END_FLAGS))
    sides = {
        role: given[role] for role, has in zip(given, ("action" in roles, depends_on_row)) if has
    }
    for role in sides.keys() & head.keys():
        if sides[role] is None and log.table.blanks and blank(head[role])[head["first"]].all():
            sides[role] = "arriving"
    if sides.get("action") == "arriving" and sides.get("reward", "") is None:
        if "reward" in head and head["reward"][0] != 0:
            raise _question(log, ["reward"])
        sides["reward"] = "arriving"
    return sides


def _closing(log: Log, rows: Rows, following: Rows, arriving: list[str]) -> np.ndarray:
    closing = np.zeros(len(rows["row"]), bool)
    has_ids = _has_ids(log)
    if arriving:
        closing |= following["first"]
    if "reward" in arriving:  # the flags come with the reward
        closing |= flagged(rows)
    marker = "action" if "action" in rows else "reward"
    if not log.table.blanks or marker not in rows or "closing" in log.roles:
        return closing
    if marker not in arriving:
        closing |= blank(rows[marker]) & (has_ids or _no_reward(rows, arriving))
    elif not has_ids:
        closing |= blank(following[marker]) & _no_reward(following, [])
    return closing


def _no_reward(rows: Rows, arriving: list[str]) -> np.ndarray | bool:
    """Without ids, a blank action is a boundary only where the reward bears that out."""
    if "reward" not in rows or "reward" in arriving:
        return True
    return np.isnan(rows["reward"]) | (rows["reward"] == 0)


def _require_last(log: Log, rows: Rows, following: Rows, closing: np.ndarray) -> None:
    """A blank in the middle of an episode is a missing value, not an end."""
    if not _has_ids(log) and "step" not in log.roles:
        return
    middle = closing & ~(rows["closing"] | flagged(rows) | following["first"])
    if not _has_ids(log):  # a step count may run on through episodes
        middle &= "reward" not in rows or "action" not in rows
    if middle.any():
        role = "action" if "action" in rows else "reward"
        raise log.table.error(
            f"column {log.roles.name(role)} is blank in the middle of an episode; fill it in, or "
            "remove its episode",
            rows["row"][middle][0],
        )


def _blank_ends(log: Log, rows: Rows, last: np.ndarray, arriving: list[str]) -> int:
    """How many last rows have a blank, which shows that their roles leave the state."""
    if not log.table.blanks:
        return 0
    blanks = {role: last & blank(rows[role]) for role in _TRAVEL_TOGETHER.keys() & rows.keys()}
    if len(blanks) == 2 and "reward" not in arriving and log.options.reward_row is None:
        lost = blanks["action"] & (np.abs(rows["reward"]) > 0) & ~rows["closing"]
        if lost.any():
            raise _question(log, ["reward"], rows["row"][lost][0])
    return int(np.sum(np.logical_or.reduce([blanks[r] for r in blanks if r not in arriving])))


def _has_ids(log: Log) -> bool:
    """Whether the rows' episodes are known, if only as the one of --episode none."""
    return "episode" in log.roles or (log.options.episode is not None and "stream" not in log.roles)


def _question(log: Log, unsettled: list[str], row: int | None = None) -> DataError:
    if unsettled == ["reward"] and "action" in log.roles:
        return log.table.error(
            "a row with no action has a reward, so it is unclear which step a row's reward belongs "
            "to; pass --reward-row arriving if it was earned on the way to the row's state, or "
            "--reward-row leaving if it follows the row's action",
            row,
        )
    return log.table.error(
        "it has no next-state columns, so rows are paired, but nothing shows which row holds a "
        "step's action and reward; pass --action-row leaving if they follow the row's state, or "
        "--action-row arriving if they led to it (or name next-state columns with --next-state)"
    )

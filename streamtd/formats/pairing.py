"""Giving each row its next state, and leaving out the rows that have none."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamtd.formats.columns import not_finite
from streamtd.formats.roles import END_FLAGS
from streamtd.formats.rows import Log, Rows, blank, flagged, take, with_following
from streamtd.formats.summary import GAP
from streamtd.formats.table import quoted
from streamtd.space import LARGEST, equal_rows


def paired(log: Log, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Add `next_state`, `has_next`, `last` (the episode ends) and `broken` (the chain does)."""
    pair = _pair_steps if log.roles.is_step_log else _check_chain
    for rows, following in with_following(chunks):
        added = pair(log, rows, following)
        yield rows | added | {"at_file_end": np.full(len(rows["row"]), "beyond" in following)}


def _pair_steps(log: Log, rows: Rows, following: Rows) -> Rows:
    adjacent = ~following["first"] & (following["advance"] == 1) & ~rows["closing"]
    closes = adjacent & following["closing"]
    flags = {key: (rows[key] | following[key] & closes) & ~rows["closing"] for key in END_FLAGS}
    return flags | {
        "next_state": following["state"],
        # The row after a flagged one has been reset, unless it is there to hold the final state.
        "has_next": closes | (adjacent & ~flagged(rows)),
        "last": following["first"] | closes | flagged(rows) | rows["closing"],
        "broken": np.zeros(len(closes), bool),
    }


def _check_chain(log: Log, rows: Rows, following: Rows) -> Rows:
    last = following["first"] | flagged(rows) | rows["closing"]
    has_next = ~blank(rows["next_state"])
    broken = ~equal_rows(rows["next_state"], following["state"]) & ~last & has_next
    if "episode" not in log.roles:
        last = last | broken | ~has_next
    elif (middle := ~has_next & ~last).any():
        message = not_finite(log.roles["next_state"][0], np.nan)
        raise log.table.error(message, rows["row"][middle][0])
    return {"has_next": has_next, "last": last, "broken": broken, "closing": last & False}


def transitions(log: Log, chunks: Iterable[Rows]) -> Iterator[dict[str, Any]]:
    """Batches for a store, from rows whose ends are settled."""
    summary = log.summary
    episode = summary.next_episode
    for rows, following in with_following(chunks):
        usable = rows["has_next"] | rows["terminated"]
        # Where an episode's last row is dropped, the row before it takes over the end.
        cut = ~rows["last"] & following["last"] & ~(following["has_next"] | following["terminated"])
        timed_out = following["truncated"] | ("episode" in log.roles) | ~following["at_file_end"]
        rows = rows | {
            "truncated": rows["truncated"] | (cut & timed_out & ~following["closing"]),
            "episodes": episode + np.cumsum(rows["last"]) - rows["last"],
        }
        episode += int(rows["last"].sum())
        dropped = ~usable & ~rows["closing"]
        summary.dropped["last row, with no next state"] += int((dropped & rows["last"]).sum())
        summary.dropped[GAP] += int((dropped & ~rows["last"]).sum())
        summary.kept["final states, as next states only"] += int(rows["closing"].sum())
        if usable.any():
            yield _batch(log, rows if usable.all() else take(rows, usable))
    summary.next_episode = episode


def _batch(log: Log, rows: Rows) -> dict[str, Any]:
    if (unknown := ~rows["has_next"]).any():
        log.summary.kept["terminated, with no next state"] += int(unknown.sum())
        rows["next_state"] = _replaced(rows["next_state"], rows["state"], unknown)
    log.summary.chain_breaks += int(rows["broken"].sum())
    batch = {
        "states": rows["state"],
        "next_states": rows["next_state"],
        "rewards": _rewards(log, rows),
        **{key: rows[key] for key in ("terminated", "truncated", "episodes")},
    }
    if "action" in rows:
        batch["actions"] = _whole(_filled(log, rows, "action", "action_row"))
    if "next_action" in rows:
        batch["next_actions"] = _whole(rows["next_action"])
    if "sample_weight" in rows:
        weights = batch["sample_weights"] = _filled(log, rows, "sample_weight", "reward_row")
        if (negative := weights < 0).any():
            message = f"the weight {log.roles.name('sample_weight')} is negative; give 0 or more"
            raise log.table.error(message, _source(rows, "reward_row")[negative][0])
    return batch


def _replaced(next_states: Any, states: Any, which: np.ndarray) -> Any:
    """A terminated step's next state is never used, so its own state can stand in."""
    if not isinstance(states, np.ndarray):
        return next_states.multiply(~which[:, None]).tocsr() + states.multiply(which[:, None])
    result = next_states.copy(order="K")
    result[which] = states[which]
    return result


def _rewards(log: Log, rows: Rows) -> np.ndarray:
    if (expression := log.roles.reward) is None:
        return _filled(log, rows, "reward", "reward_row")
    own = [name for name in expression.names if name not in log.roles.next_inputs]
    values = dict(zip(own, rows["reward_inputs"].T)) if own else {}
    for name, part in log.roles.next_inputs.items():
        column = rows["next_state"][:, [part]]
        column = column if isinstance(column, np.ndarray) else column.toarray()
        values[name] = np.where(rows["has_next"], column[:, 0], np.nan)
    rewards = expression(values, len(rows["row"]))
    if (bad := ~(np.abs(rewards) <= LARGEST)).any():
        raise log.table.error(
            f"--reward {quoted([expression.text])} gives {rewards[bad][0]}, from a blank, a "
            "missing next state or an undefined operation; give every step a finite reward",
            _source(rows, "reward_row")[bad][0],
        )
    return rewards


def _filled(log: Log, rows: Rows, role: str, numbers: str) -> np.ndarray:
    """The role's values, none of which may be missing."""
    values = rows[role]
    if values.dtype.kind not in "fU":
        return values
    bad = blank(values) if values.dtype.kind == "U" else ~np.isfinite(values)
    if bad.any():
        value = np.nan if values.dtype.kind == "U" else values[bad][0]
        row, *part = np.argwhere(bad)[0]
        columns = log.roles[role]
        name = columns[min(part[0], len(columns) - 1) if part else 0]
        raise log.table.error(not_finite(name, value), _source(rows, numbers)[row])
    return values


def _source(rows: Rows, numbers: str) -> np.ndarray:
    """The rows that values came from, which in a step log may be the following ones."""
    return rows[numbers if numbers in rows else "row"]


def _whole(actions: np.ndarray) -> np.ndarray:
    """Whole numbers as integers, so that 1.0 and 1 are the same action."""
    if actions.ndim > 1 or actions.dtype.kind == "U":
        return actions
    whole = (
        actions.dtype.kind != "f" or ((actions == np.rint(actions)) & (abs(actions) < 1e15)).all()
    )
    return actions.astype(np.int64) if whole else actions

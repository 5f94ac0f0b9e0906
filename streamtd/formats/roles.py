"""Deciding which column plays which role, from the options and then from the usual names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from streamtd.formats import cells, names
from streamtd.formats.columns import (
    Column,
    in_order,
    named,
    part_names,
    require_usable,
    select,
    width,
)
from streamtd.formats.expression import Expression
from streamtd.formats.options import ReadOptions, flag
from streamtd.formats.table import Table, quoted

END_FLAGS = ("terminated", "truncated", "done")
FLAGS = (*END_FLAGS, "not_done", "starts", "closing", "invalid")
_SINGLE = ("reward", "step", "time", "sample_weight", *FLAGS)
_NAMED_BY_OPTION = (
    *("state", "next_state", "action", "next_action", "episode", "step", "sample_weight"),
    *END_FLAGS,
)


@dataclass
class Roles:
    """The columns of each role that a log has. `stream` holds columns such as env_id."""

    columns: dict[str, list[Column]] = field(default_factory=dict)
    reward: Expression | None = None
    next_inputs: dict[str, int] = field(default_factory=dict)  # the reward's next-state parts
    passed_over: list[str] = field(default_factory=list)  # unused, but they could be state

    def __contains__(self, role: str) -> bool:
        return bool(self.columns.get(role))

    def __getitem__(self, role: str) -> list[Column]:
        return self.columns[role]

    def name(self, role: str) -> str:
        return quoted(self.columns[role])

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(c.name for columns in self.columns.values() for c in columns))

    @property
    def is_step_log(self) -> bool:
        """Whether a row's next state is found in another row."""
        return "next_state" not in self


def assign_roles(table: Table, options: ReadOptions) -> Roles:
    """The roles of a table's columns, or a DataError that says which option is needed."""
    roles = Roles()
    for role in _NAMED_BY_OPTION:
        if (given := getattr(options, role)) is not None:
            absent = given in ("none", ["none"]) and role != "state" and "none" not in table.fields
            roles.columns[role] = [] if absent else select(table, given, flag(role))
    if options.reward is not None:
        _assign_reward(table, roles, str(options.reward))
    _assign_usual(table, roles)
    _assign_episode(table, roles)
    if "state" not in roles:
        roles.columns["state"] = usual_state(table, roles)
    if "next_state" not in roles.columns:
        roles.columns["next_state"] = _next_state(table, roles, options.state is None)
    if roles.reward:
        _assign_reward_inputs(table, roles, roles.reward)
    _require_complete(table, roles)
    if options.state is None and table.blanks:
        used = set(roles.used)
        roles.passed_over = _plain_numbers(table, [n for n in table.fields if n not in used])
    return roles


def usual_state(table: Table, roles: Roles) -> list[Column]:
    """The columns with a next-state partner; else those named as state; else the plain numbers."""
    taken = set(roles.used)
    free = [name for name in table.fields if name not in taken]
    unpaired = "next_state" in roles.columns and "next_state" not in roles
    partners = _partners(list(table.fields))
    paired = {name for name in free if name in partners and not names.is_bookkeeping(name)}
    found = [name for name in free if name in paired or names.is_state(name)]
    if paired and not unpaired:  # RLlib's state_in and robomimic's states are not observations
        stems = {names.words(name)[0] for name in paired}
        found = [name for name in found if names.words(name)[0] in stems]
    found = found or _plain_numbers(table, free)
    plain = [n for n in found if table.fields[n].kind != "image" and not names.is_picture(n)]
    if not found:
        raise table.error(
            f"no column looks like the state; name it with --state (the columns are "
            f"{quoted(table.fields, 30)})"
        )
    whole = [n for n in plain if table.fields[n].width > 1 and names.is_whole_state(n)]
    if len(whole) > 1:
        raise table.error(
            f"each of {quoted(whole)} could be the state; choose with --state, and name any next "
            "state with --next-state"
        )
    return [Column(name) for name in in_order(plain or found)]


def _plain_numbers(table: Table, candidates: list[str]) -> list[str]:
    return [
        name
        for name in candidates
        if table.fields[name].kind in ("number", "image")
        and names.could_be_state(name)
        and not names.state_key(name)[1]
    ]


def _assign_reward(table: Table, roles: Roles, given: str) -> None:
    same = [Column(name) for name in table.fields if name.lower() == given.lower()]
    roles.columns["reward"] = named(table, given) or same[:1]
    if "reward" not in roles:
        roles.reward = Expression(given)


def _assign_usual(table: Table, roles: Roles) -> None:
    taken = set(roles.used)
    partners = _partners(list(table.fields))
    # Where r has a next_r, it is a radius.
    free = {
        names.squashed(name): name
        for name in reversed(table.fields)
        if name not in taken and (len(name) > 1 or name not in partners or name in "aAtT")
    }
    for role in ("action", "next_action", *_SINGLE):
        if role in roles.columns or (role == "time" and roles.columns.get("step") is not None):
            continue
        if role == "next_action" and "action" not in roles:
            continue
        found = [free[usual] for usual in names.USUAL[role] if usual in free]
        if role == "next_action":  # beside `action`, next_a follows a state column a
            actions = {name for name, _ in roles["action"]}
            found = [n for n in found if n not in {partners[k] for k in partners.keys() - actions}]
        if role in ("step", "time"):
            found = [name for name in found if table.fields[name].kind in ("number", "time")]
        if role.endswith("action") and all(len(name) == 1 for name in found):
            parts = [n for n in free.values() if names.is_action_part(n, role != "action")]
            found = in_order(parts[::-1]) or found
        else:
            found = found[:1]
        if found:
            roles.columns[role] = [Column(name) for name in found]
    if "step" in roles and table.fields[roles["step"][0].name].kind == "time":
        roles.columns["time"] = roles.columns.pop("step")
    if "invalid" in roles and "closing" not in roles:  # only RLDS gives it this meaning
        del roles.columns["invalid"]


def _assign_episode(table: Table, roles: Roles) -> None:
    if (given := roles.columns.get("episode")) is not None:
        if all(names.squashed(name) in names.STREAMS for name, _ in given):
            roles.columns["stream"] = roles.columns.pop("episode")
        return
    taken = {*roles.used, *_partners(list(table.fields))}
    free = [n for n, found in table.fields.items() if found.width == 1 and not found.problem]
    episode = names.find("episode", free)
    free = [name for name in free if name not in taken]
    streams = [name for name in free if names.squashed(name) in names.STREAMS]
    subjects = [name for name in free if names.squashed(name) in names.SUBJECTS]
    subjects = [name for name in subjects if not (episode and names.squashed(name) == "id")]
    ids = _repeating(table, subjects) + ([episode] if episode else [])
    roles.columns["stream"] = [Column(name) for name in _repeating(table, streams)]
    roles.columns["episode"] = [Column(name) for name in ids]


def _repeating(table: Table, candidates: list[str]) -> list[str]:
    """Those columns that group the first rows, where others merely number them or have blanks."""
    if not candidates or (chunk := next(table.read(candidates), None)) is None:
        return []
    found = []
    for name in candidates:
        with suppress(cells.BadCell):
            ids = cells.keys(chunk[name], table.decimal)
            # There may be more environments than rows in a chunk.
            if len(np.unique(ids)) < len(ids) or names.squashed(name).startswith("env"):
                found.append(name)
    return found


def _partners(columns: Sequence[str]) -> dict[str, str]:
    """Each column's next-state column, where it has one."""
    keys = {name: names.state_key(name) for name in columns}
    following = {key: name for name, (key, is_next) in keys.items() if is_next}
    present = {key for key, is_next in keys.values() if not is_next}
    partners = {}
    for name, (key, is_next) in keys.items():
        bare = key[1:] if key[:1] == ("state",) else ("state", *key)  # state_x goes with next_x
        partner = following.get(key) or (bare not in present and following.get(bare))
        if partner and not is_next:
            partners[name] = partner
    return partners


def _next_state(table: Table, roles: Roles, by_default: bool) -> list[Column]:
    partners = _partners(list(table.fields))
    state = roles["state"]
    lacking = [name for name, _ in state if name not in partners]
    if lacking and len(lacking) < len(state):
        raise table.error(
            f"the state column {quoted(lacking)} has no next-state column, as the others have; "
            "add it, or choose the columns with --state and --next-state"
        )
    taken = {*roles.used, *partners.values()}
    orphans = [
        name
        for name in table.fields
        if name not in taken
        and names.state_key(name)[1]
        and "next" in names.words(name)
        and table.fields[name].kind == "number"
        and names.could_be_state(name)
    ]
    if orphans and by_default:
        raise table.error(
            f"{quoted(orphans)} looks like a next state, but no state column goes with it; "
            "add that, or choose the columns with --state and --next-state"
        )
    return [] if lacking else [Column(partners[name], part) for name, part in state]


def _assign_reward_inputs(table: Table, roles: Roles, reward: Expression) -> None:
    state = part_names(table, roles["state"]) or []
    inputs = roles.columns["reward_inputs"] = []
    for name in reward.names:
        if found := named(table, name):
            inputs += found
        elif name.startswith("next_") and name[5:] in state:
            roles.next_inputs[name] = state.index(name[5:])
        else:
            raise table.error(
                f"--reward names {quoted([name])}, which is not a column; the columns are "
                f"{quoted(table.fields, 30)}"
            )
        if width(table, found) > 1:
            raise table.error(f"--reward names the vector {name!r}; pick a part, as {name}[0]")


def _require_complete(table: Table, roles: Roles) -> None:
    if "reward" not in roles and not roles.reward:
        raise table.error(
            "there is no reward column; name it with --reward, or give an expression there, such "
            f"as --reward '-1' (the columns are {quoted(table.fields, 30)})"
        )
    for role, columns in roles.columns.items():
        label = role in ("episode", "stream") or (role.endswith("action") and len(columns) == 1)
        require_usable(table, columns, text_allowed=label or role in FLAGS)
        most = len(columns) if role in ("episode", "stream") else 1
        if role in (*_SINGLE, "episode", "stream") and width(table, columns) > most:
            raise table.error(
                f"{roles.name(role)} has {width(table, columns)} values a row, but the {role} "
                "needs one; save one step a row, or name another column"
            )
    for role in ("state", "action"):
        following = f"next_{role}"
        if following in roles and width(table, roles[following]) != width(
            table, roles.columns.get(role, [])
        ):
            raise table.error(
                f"{roles.name(following)} does not have as many values as the {role}; "
                f"choose matching columns with {flag(role)} and {flag(following)}"
            )
    if "next_state" in roles and set(roles["state"]) == set(roles["next_state"]):
        raise table.error("--state and --next-state name the same columns; name each its own")

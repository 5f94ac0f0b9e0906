"""Deciding which column plays which role, from the options and then from the usual names."""

import re
from collections.abc import Iterable, Iterator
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
# There may be more of these than rows in a chunk, so they need not repeat in the first.
_NEVER_ROW_NUMBERS = re.compile("env.*|(user|patient|subject|customer)id")


@dataclass
class Roles:
    """The columns of each role that a log has. `stream` holds columns such as env_id."""

    columns: dict[str, list[Column]] = field(default_factory=dict)
    reward: Expression | None = None
    next_inputs: dict[str, int] = field(default_factory=dict)  # the reward's next-state parts
    notes: list[str] = field(default_factory=list)  # about unused columns that may matter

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
    used = set(roles.used)
    unused = [name for name in table.fields if name not in used]
    if roles.is_step_log and options.state is None and options.next_state is None:
        _require_no_second_state(table, roles)
    if roles.is_step_log and table.blanks and options.episode is None:
        _require_no_stray_id(table, roles, unused)
    if table.blanks:
        roles.notes = list(_notes(table, roles, options, unused))
    return roles


def usual_state(table: Table, roles: Roles) -> list[Column]:
    """The columns with a next-state partner; else those named as state; else the plain numbers."""
    taken = set(roles.used)
    free = [name for name in table.fields if name not in taken]
    unpaired = "next_state" in roles.columns and "next_state" not in roles
    partners = _partners(table.fields)
    paired = {name for name in free if name in partners and not names.is_bookkeeping(name)}
    if any(map(names.is_state, paired)):  # beside these, q_0 and legal_actions are the agent's
        paired = {name for name in paired if names.is_state(name) or names.could_be_state(name)}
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
    grid_rows = {
        name.lower().replace("col", "row") for name in table.fields if "col" in name.lower()
    }
    return [
        name
        for name in candidates
        if table.fields[name].kind in ("number", "image")
        and (names.could_be_state(name) or name.lower() in grid_rows)
        and not _is_surely_next(name)
    ]


def _is_surely_next(name: str) -> bool:
    """new_orders and days_after are measurements, unless they have a partner."""
    key, is_next = names.state_key(name)
    return is_next and ("state" in key or {"new", "after"}.isdisjoint(names.words(name)))


def _require_no_second_state(table: Table, roles: Roles) -> None:
    """With a next state under a name of its own, pairing rows would give wrong transitions."""
    bare = (name for name, _ in roles["state"] if names.state_key(name) == (("state",), False))
    if (state := next(bare, None)) is None:
        return
    for name, found in table.fields.items():
        alike = name != state and found == table.fields[state]
        if alike and "state" in names.state_key(name)[0] and not names.is_bookkeeping(name):
            pair = (
                (name, state) if names.words(name)[0] in {"last", *names.EARLIER} else (state, name)
            )
            raise table.error(
                f"{quoted([state, name])} may be the states on each side of a step; if so, pass "
                f"--state {quoted(pair[:1])} --next-state {quoted(pair[1:])}, and if not, name "
                "the state with --state"
            )


def _require_no_stray_id(table: Table, roles: Roles, unused: list[str]) -> None:
    """Without an episode or step column, interleaved episodes would be paired with each other."""
    if any(role in roles for role in ("episode", "stream", "step")):
        return
    ids = [
        name
        for name in unused
        if names.words(name)[-1:] == ("id",) and not names.is_bookkeeping(name[:-2])
    ]
    for name, keys in _first_keys(table, [n for n in ids if "state" not in names.state_key(n)[0]]):
        if np.count_nonzero(np.diff(keys)) >= len(np.unique(keys)):
            raise table.error(
                f"the ids in {quoted([name])} alternate, so its episodes may be interleaved; pass "
                f"--episode {quoted([name])} if so, or --episode none if the rows follow each other"
            )


def _notes(table: Table, roles: Roles, options: ReadOptions, unused: list[str]) -> Iterator[str]:
    numbers = [name for name in unused if table.fields[name].kind == "number"]
    passed_over = _plain_numbers(table, numbers)
    is_named, partners = names.is_state(roles["state"][0].name), _partners(table.fields)
    passed_over += [
        name
        for name in numbers
        if (name in partners or names.is_doubtful(name)) and not _is_surely_next(name)
        if not is_named or name in partners or "state" in names.state_key(name)[0]
    ]
    if passed_over and options.state is None:
        yield f"{quoted(dict.fromkeys(passed_over))} is not in the state; to add it, use --state"
    unordered = (
        roles.is_step_log and options.step is None and "step" not in roles and "time" not in roles
    )
    if unordered and (clock := names.find("step", unused) or names.find("time", unused)):
        yield f"{quoted([clock])} is neither numbers nor ISO dates, so rows keep the file's order"


def _assign_reward(table: Table, roles: Roles, given: str) -> None:
    same = [Column(name) for name in table.fields if name.lower() == given.lower()]
    roles.columns["reward"] = named(table, given) or same[:1]
    if "reward" not in roles:
        roles.reward = Expression(given)


def _assign_usual(table: Table, roles: Roles) -> None:
    taken = set(roles.used)
    partners = _partners(table.fields)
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
    terse = {names.squashed(name) for name in roles.used} >= {"a", "r"}  # s, a, r, sp, d
    if terse and "d" in free and not roles.columns.keys() & {*END_FLAGS, "not_done"}:
        roles.columns["done"] = [Column(free["d"])]
    if "step" in roles and table.fields[roles["step"][0].name].kind == "time":
        roles.columns["time"] = roles.columns.pop("step")
    if "invalid" in roles and "closing" not in roles:  # only RLDS gives it this meaning
        del roles.columns["invalid"]


def _assign_episode(table: Table, roles: Roles) -> None:
    if (given := roles.columns.get("episode")) is not None:
        if all(names.squashed(name) in names.STREAMS for name, _ in given):
            roles.columns["stream"] = roles.columns.pop("episode")
        return
    taken = {*roles.used, *_partners(table.fields)}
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
    return [
        name
        for name, ids in _first_keys(table, candidates)
        if len(np.unique(ids)) < len(ids) or _NEVER_ROW_NUMBERS.fullmatch(names.squashed(name))
    ]


def _first_keys(table: Table, candidates: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The first rows' ids, in each column that has one in every row."""
    usable = [n for n in candidates if table.fields[n].width == 1 and not table.fields[n].problem]
    if usable and (chunk := next(table.read(usable), None)) is not None:
        for name in usable:
            with suppress(cells.BadCell):
                yield name, cells.keys(chunk[name], table.decimal)


def _partners(columns: Iterable[str]) -> dict[str, str]:
    """Each column's next-state column, where it has one."""
    keys = {name: names.state_key(name) for name in columns}
    following = {key: name for name, (key, is_next) in keys.items() if is_next}
    if not following:
        return {}
    present = {key for key, is_next in keys.values() if not is_next}
    partners = {}
    for name, (key, is_next) in keys.items():
        if is_next:
            continue
        bare = key[1:] if key[:1] == ("state",) else ("state", *key)  # state_x goes with next_x
        timeless = tuple(word for word in key if word not in names.EARLIER)
        for other in (key, timeless, bare):
            if other in following and (other == key or other not in present):
                partners[name] = following[other]
                break
    return partners


def _next_state(table: Table, roles: Roles, by_default: bool) -> list[Column]:
    partners = _partners(table.fields)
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

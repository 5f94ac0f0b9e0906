"""The usual names of a log's columns, in any letter case and with any separators."""

import re
from collections.abc import Iterable
from functools import lru_cache


def _set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


# For each role, its names without separators, the surest first.
USUAL = {
    role: names.split()
    for role, names in {
        "reward": "reward rewards rew rews nextreward rewardt stepreward immediatereward r rt",
        "action": "action actions act acts actiont actionid actionindex chosenaction "
        "selectedaction a at",
        "next_action": "nextaction nextactions actionnext actionprime nexta anext aprime ap",
        "terminated": "terminated terminateds terminations termination isterminated "
        "nextterminated isterminal terminal terminals terminalflag absorbing term",
        "truncated": "truncated truncateds truncations truncation istruncated nexttruncated "
        "timeouts timeout timelimittruncated trunc",
        "done": "done dones nextdone isdone episodedone episodeend episodeends endofepisode "
        "doneflag gameover isend finished donesfloat",
        "not_done": "notdone notdones",
        "starts": "isfirst episodestarts episodestart",
        "closing": "islast",
        "invalid": "invalid",
        "episode": "episodeid epsid episodeindex episodeidx episode episodes episodeids "
        "episodenumber episodenum episodeno epid ep eps trajectoryid trajid trajectory traj "
        "rolloutid rollout mdpid episodename",
        "step": "step steps timestep timesteps stepid stepindex stepidx stepnumber stepnum "
        "frameindex transitionnumber episodestep stepinepisode sequencenumber t frame",
        "time": "iteration globalstep time timestamp timestamps datetime date",
        "sample_weight": "sampleweight sampleweights",
    }.items()
}
# Each of these logs its own episodes, one after another.
STREAMS = frozenset(
    stem + ending
    for stem in ("env", "worker", "agent", "run", "seed")
    for ending in ("", "id", "ids", "idx", "index")
)
# These may number episodes, or merely rows.
SUBJECTS = frozenset(
    stem + ending
    for stem in ("user", "patient", "subject", "customer", "session", "game", "trial")
    for ending in ("", "id")
) | {"id"}
# Some loggers set these at time limits too.
LOOSE_TERMINALS = frozenset(("terminal", "terminals", "isterminal", "terminalflag"))
# These mark a state from before a step: old_x goes with new_x.
EARLIER = _set_of("current curr cur old prev previous before")
# Families whose rows hold the action that leaves their state, by the columns that show them.
_LEAVING = {
    "LeRobot": {"episodeindex", "frameindex"},
    "RLDS steps": {"isfirst", "islast"},
    "D4RL": {"observations", "terminals"},
    "RLlib": {"epsid", "obs"},
}

_STEMS = frozenset(("s", "state", "states", "obs", "ob", "observation", "observations"))
_NEXT = frozenset(("next", "nxt", "new", "prime", "tp"))
_SHORT_NEXT = _set_of("sp ns nextstate nextstates newstate nextobs newobs snext sprime statep")
_BOOKKEEPING = _set_of(
    "id ids idx index unnamed time t timestamp timestep date datetime step steps episode prob "
    "probs probability probabilities propensity logp logprob logprobs logits pscore uid uuid guid "
    "rowid rownum ts timesteps episodes epoch iteration iter tick elapsed"
)
_NEVER_STATE = _BOOKKEEPING | _set_of(
    "reward rewards return returns discount advantage advantages action actions info infos "
    "metadata config prev q epsilon loss weight weights seed row success done dones mask terminal "
    "terminated truncated lr td"
)
# Whole names: R's and pandas' names for an index, and ids and times written as one word.
_NOT_MEASURED = re.compile(r"\.\.\.\d+|level_\d|[a-z]{4,}(id|time|prob)", re.IGNORECASE)
_WITH_A_ROLE = STREAMS | SUBJECTS | {n for role in ("episode", "step", "time") for n in USUAL[role]}
# An agent's estimates are named with these words alone, where portfolio_value is measured.
_OF_ESTIMATES = _set_of(
    "value values state q v max target critic estimate estimated predicted pred"
)
_DOUBTFUL = _set_of("q row weight weights time elapsed")
_ABOUT_ACTIONS = _BOOKKEEPING | {
    "dist",
    "mask",
    "name",
    "space",
    "log",
    "mean",
    "std",
    "value",
    "values",
}
_PICTURES = frozenset(("image", "images", "img", "pixels", "rgb"))


@lru_cache(maxsize=2**18)
def words(name: str) -> tuple[str, ...]:
    """The words and numbers in a name: nextState_0 gives next, state and 0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found = re.findall(r"[^\W\d_]+|\d+", re.sub("['′’]", " prime ", spaced))
    is_nested = found[1:] and found[0] in ("steps", "transitions")  # as in RLDS
    return tuple(found[1:] if is_nested else found)


def squashed(name: str) -> str:
    return "".join(words(name))


def find(role: str, names: Iterable[str]) -> str | None:
    """The name that most surely has this role."""
    present = {squashed(name): name for name in names}
    return next((present[usual] for usual in USUAL[role] if usual in present), None)


def family(columns: Iterable[str]) -> str | None:
    """The known format that a table with these columns is in."""
    present = set(map(squashed, columns))
    return next((name for name, signs in _LEAVING.items() if signs <= present), None)


@lru_cache(maxsize=2**18)
def state_key(name: str) -> tuple[tuple[str, ...], bool]:
    """What a state column and its next-state column share, and whether this is the next."""
    parts = list(words(name))
    if parts[-2:] in (["tp", "1"], ["t", "1"]) and len(parts) > 2:  # obs_tp1, s_{t+1}
        parts[-2:] = ["next"]
    elif parts[-1:] == ["after"] and parts[1:]:
        parts[-1] = "next"
    elif name.endswith("_") and len(parts) == 1 and parts[0] in _STEMS:  # s, a, r, s_
        parts.append("next")
    elif parts[-1:] == ["t"] and parts[0] in _STEMS:
        parts.pop()
    if parts and parts[0] in _SHORT_NEXT:
        parts[:1] = ["next", "state"]
    key = tuple("state" if part in _STEMS else part for part in parts if part not in _NEXT)
    return key, len(key) < len(parts)


def is_state(name: str) -> bool:
    """Whether the name says that this is (part of) the state, as state_0 and obs.pos do."""
    key, is_next = state_key(name)
    return not is_next and key[:1] == ("state",) and not is_bookkeeping(name)


def is_whole_state(name: str) -> bool:
    """Whether the name is `states`, `obs` or `obs2`, and not that of a part, as `obs.pos` is."""
    return bool(re.fullmatch(r"[A-Za-z]+\d?", name)) and words(name)[0] in _STEMS


def is_bookkeeping(name: str) -> bool:
    """Whether this is an index, id, time or probability, or a label that goes with the state."""
    key = [word for word in state_key(name)[0] if not word.isdigit()]
    if key[:1] == ["state"]:
        label = len(key) == 2 and (key[1] in _BOOKKEEPING or key[1] in ("name", "in", "out"))
        return label or name.lower().endswith("state_value")
    if _OF_ESTIMATES.issuperset(key) and ("value" in key or "values" in key):
        return True
    if key and key[0] in ("action", "actions", "reward", "rewards", "info", "infos", "done"):
        return True
    return not words(name) or (bool(key) and key[-1] in _BOOKKEEPING)


def could_be_state(name: str) -> bool:
    """Whether a column that is not named as state may be taken for it."""
    return (
        _NEVER_STATE.isdisjoint(words(name))
        and squashed(name) not in _WITH_A_ROLE
        and not (is_bookkeeping(name) or _NOT_MEASURED.fullmatch(name))
    )


def is_doubtful(name: str) -> bool:
    """Whether a name that is kept out of the state may yet be part of it, as q1 and weight may."""
    one_word = name.isalpha() and bool(_NOT_MEASURED.fullmatch(name))
    return one_word or not _DOUBTFUL.isdisjoint(words(name))


def is_action_part(name: str, of_next: bool = False) -> bool:
    """Whether this is one of several action columns, as action_0, a1 and action.torque are."""
    parts = words(name)
    if of_next:
        return parts[:1] == ("next",) and is_action_part("_".join(parts[1:]))
    if len(parts) < 2 or not (_ABOUT_ACTIONS | _NEXT).isdisjoint(parts):
        return False
    return parts[0] in ("action", "actions", "act") or (parts[0] == "a" and parts[1].isdigit())


def is_picture(name: str) -> bool:
    return not _PICTURES.isdisjoint(words(name))

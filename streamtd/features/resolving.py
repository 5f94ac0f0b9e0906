"""From whatever a user gives as `features` to a dictionary laid out for the log."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from streamtd.errors import DataError, TooLargeError
from streamtd.features.base import Dictionary, as_states
from streamtd.features.builtin import BuiltIn, Grid
from streamtd.features.custom import OPERATIONS, Function, Operations
from streamtd.features.defaults import default_spec
from streamtd.features.spec import parse
from streamtd.features.sum import Sum, parts_of
from streamtd.space import StateSpace
from streamtd.system import memory

_BYTES_A_WEIGHT = 12 * 8  # a solve holds about 12 float64 vectors of k × actions


class DictionaryTooLargeError(TooLargeError, ValueError):
    """A dictionary with more features than this machine can hold weights for."""


def resolve(features: Any, space: Any, actions: int = 1) -> Dictionary:
    """Lay a dictionary out for a log's StateSpace, or for an (n, d) array of states.

    `features` is a spec string, a Dictionary, a vectorised function, an object with the three
    operations, a list of those (their sum), or None for a default that suits the states.
    """
    if not isinstance(space, StateSpace):
        space = _space_of(space)
    dictionary = as_dictionary(default_spec(space) if features is None else features).bind(space)
    try:
        size = min(dictionary.size * actions * _BYTES_A_WEIGHT, 10**300)
        memory.require(size, "its weights", "use fewer features")
    except TooLargeError:
        raise _refusal(dictionary, space, actions) from None
    return dictionary


def as_dictionary(features: Any) -> Dictionary:
    """Wrap or parse `features`, without binding it."""
    if isinstance(features, Dictionary):
        return features
    if isinstance(features, str):
        return parse(features)
    if isinstance(features, list | tuple):
        return Sum(*map(as_dictionary, features))
    if isinstance(features, type):
        raise ValueError(f"features is the class {features.__name__}; pass an instance of it")
    missing = [member for member in OPERATIONS if not hasattr(features, member)]
    if not missing:
        return Operations(features)
    if callable(features):
        return Function(features)
    raise ValueError(
        "features must be a spec such as 'rbf:2,4,8', a dictionary of streamtd.features, a "
        f"function of the states, or an object with {', '.join(OPERATIONS)}; "
        f"this {type(features).__name__} lacks {', '.join(missing)}"
    )


def _space_of(table: Any) -> StateSpace:
    states = as_states(table)
    if 0 in states.shape or not np.isfinite(states.data if issparse(states) else states).all():
        raise DataError("give at least one state, and only finite values")
    if isinstance(states, np.ndarray):
        low, high, fractions = states.min(axis=0), states.max(axis=0), states % 1 != 0
    else:
        low, high = (end(axis=0).toarray().ravel() for end in (states.min, states.max))
        fractions = states != states.floor()
    integer, density = fractions.sum(axis=0) == 0, (states != 0).mean(axis=0)
    low, high = low.astype(float), high.astype(float)
    return StateSpace(low, high, integer, density, states.shape[0], issparse(states))


def _refusal(dictionary: Dictionary, space: StateSpace, actions: int) -> DictionaryTooLargeError:
    size, free = dictionary.size, memory.available()
    most = free // (actions * _BYTES_A_WEIGHT)
    largest = max(parts_of(dictionary), key=lambda part: part.size)
    fitting = (other for other in _alternatives(largest, space) if other.size <= most // 2)
    other = next(fitting, None)
    remedy = f"try {other.spec} (k = {other.size:,})" if other else "use fewer features"
    if other and largest is not dictionary:
        remedy += f" in place of {largest.spec}"
    return DictionaryTooLargeError(
        f"{dictionary.spec} on {space.dim} columns has k = {_count(size)} features, and the "
        f"{memory.format_size(free)} of free memory can solve for at most {most:,}"
        f"{f' with {actions} actions' if actions > 1 else ''}; {remedy}"
    )


def _alternatives(part: Dictionary, space: StateSpace) -> Iterator[Dictionary]:
    """Smaller dictionaries, the most similar first."""
    if isinstance(part, BuiltIn):
        settings: dict[str, Any] = {**part.settings(), "columns": part.chosen}
        changes: list[dict[str, Any]] = []
        if isinstance(part, Grid) and part.axes > 2:
            changes.append({"over": "pairs"})
        levels = sorted(settings.get("levels", []))
        changes += [{"levels": levels[:count]} for count in range(len(levels) - 1, 0, -1)]
        if isinstance(part, Grid) and part.axes > 1:
            changes.append({"over": "each"})
        for change in changes:
            if not settings.get("hash"):
                yield type(part)(**settings | change).bind(space)
    yield parse(default_spec(space)).bind(space)


def _count(size: int) -> str:
    if size < 10**30:
        return f"{size:,}"
    exponent = math.log10(size)
    return f"{10 ** (exponent % 1):.1f}e{int(exponent)}"

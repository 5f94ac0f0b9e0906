"""From whatever a user gives as `features` to a dictionary laid out for the log."""

from typing import Any

from streamtd.features.base import Dictionary
from streamtd.features.identity import Identity
from streamtd.features.spec import KINDS, parse
from streamtd.space import StateSpace


def resolve(features: Any, space: StateSpace, actions: int = 1) -> Dictionary:
    """Bind a spec string or a dictionary."""
    return (parse(features) if isinstance(features, str) else features).bind(space)


def restore(state: dict[str, Any], features: Any = None) -> Dictionary:
    """Rebuild a dictionary from its `state()`."""
    if state["kind"] == "identity":
        return Identity.from_state(state)
    return KINDS[state["kind"]].from_state(state)

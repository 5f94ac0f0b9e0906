"""Dictionaries from their saved `state()`. A file never names code to import or run."""

from collections.abc import Iterator
from typing import Any

from streamtd.errors import DataError
from streamtd.features.base import Dictionary
from streamtd.features.custom import Custom
from streamtd.features.identity import Identity
from streamtd.features.resolving import as_dictionary
from streamtd.features.spec import KINDS
from streamtd.features.stored import Stored
from streamtd.features.sum import Sum, parts_of

_SAVED: dict[str, Any] = {**KINDS, "identity": Identity, Stored.kind: Stored}


def restore(state: dict[str, Any], features: Any = None) -> Dictionary:
    """Rebuild a bound dictionary. A user's own parts are taken, in order, from `features`."""
    given = [] if features is None else parts_of(as_dictionary(features))
    return _restore(state, (part for part in given if type(part) not in _SAVED.values()))


def _restore(state: dict[str, Any], own: Iterator[Dictionary]) -> Dictionary:
    try:
        kind = state["kind"]
        if kind == Sum.kind:
            return Sum(*(_restore(part, own) for part in state["parts"]))
        if kind in _SAVED:
            return _SAVED[kind].from_state(state)
        return _restore_own(state, next(own, None))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"the saved dictionary is damaged ({error!r}); fit it again") from error


def _restore_own(state: dict[str, Any], given: Dictionary | None) -> Dictionary:
    if state["kind"] == Custom.kind:
        if isinstance(given, Custom):
            return given.restored(state)
        raise DataError(
            f"the model uses your own dictionary {state['name']}, and code is never saved; "
            f"pass it again from Python: load_model(path, features={state['name']})"
        )
    if given is not None and hasattr(given, "from_state"):
        return given.from_state(state)
    if given is not None and given.state() == state:
        return given
    raise DataError(
        f"the model uses a dictionary of the kind {state['kind']!r}, which this version does not "
        "have; upgrade streamtd, or if it is your own, pass it to load_model as features"
    )

"""What tells one solve from another, so that a checkpoint is never resumed by the wrong one."""

import zlib
from typing import Any

import numpy as np

from streamtd import __version__
from streamtd.features import Dictionary
from streamtd.model import Model
from streamtd.settings import Settings
from streamtd.store.log import Log

_SETTINGS = (
    "gamma", "beta", "beta_ratio", "max_active", "l2", "trace", "intercept", "standardize", "refit",
    "warm_start",
)  # fmt: skip


def fingerprints(
    log: Log, dictionary: Dictionary, settings: Settings, more: dict[str, Any]
) -> dict[str, Any]:
    """Everything that the answer depends on, as JSON values by name."""
    values = {name: getattr(settings, name) for name in _SETTINGS} | {"features": dictionary} | more
    described = {name: _described(value, log) for name, value in values.items()}
    # Another release may take other steps, so it would replay the journal out of turn.
    return described | {"the data": log.fingerprint(), "the release of streamtd": __version__}


def _described(value: Any, log: Log) -> Any:
    """A setting as JSON. Code is known by what it answers on the log's first states."""
    if isinstance(value, Model):
        parts = value.support, value.coefficients, value.intercepts
        return [_described(value.dictionary, log), *(zlib.crc32(part.tobytes()) for part in parts)]
    if isinstance(value, Dictionary):
        some = np.unique(np.linspace(0, value.size - 1, 64).astype(int))
        probe = _described(lambda states: value.columns(states, some), log)
        return [zlib.crc32(repr(value.state()).encode()), probe]
    if callable(value):
        answer = np.asarray(value(log.first_states()))
        return zlib.crc32(
            repr((answer.astype(np.float32) if answer.dtype == float else answer).tolist()).encode()
        )
    return np.asarray(value).tolist()

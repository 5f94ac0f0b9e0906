"""Importing the libraries that only some features need."""

from importlib import import_module
from typing import Any

from streamtd.errors import StreamTDError


class MissingExtraError(StreamTDError, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}); in "
            f'streamtd\'s folder, run: pip install ".[{extra}]"'
        ) from error

"""Sparse value functions and policies from logged trajectories, by L1-regularised TD learning."""

from importlib import import_module
from typing import Any

from streamtd.errors import DataError, NoFixedPointError, StreamTDError

__version__ = "0.2.0"

# Loaded on first use, so that `streamtd --help` does not wait for NumPy and Numba.
_HOMES = {
    "Model": "model",
    "Path": "path",
    "Store": "store",
    "control": "learning.policy_iteration",
    "evaluate": "diagnostics.estimate",
    "ingest": "ingestion",
    "inspect": "ingestion",
    "lars_path": "learning.evaluation",
    "load_model": "model",
    "open_store": "store",
    "profile": "profiling",
    "report": "reporting",
    "simulate": "simulation",
    "solve": "learning.evaluation",
    "write_store": "store",
}
_MODULES = ("features", "plots")

__all__ = ["DataError", "NoFixedPointError", "StreamTDError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"streamtd.{name}")
    if name in _HOMES:
        return getattr(import_module(f"streamtd.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'streamtd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES])

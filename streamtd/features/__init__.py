"""Dictionaries: the families of features that a value function is built from."""

from streamtd.features.base import Dictionary, Panel, Selection
from streamtd.features.identity import Identity
from streamtd.features.rbf import RBF
from streamtd.features.resolving import resolve, restore
from streamtd.features.sum import Sum

__all__ = ["RBF", "Dictionary", "Identity", "Panel", "Selection", "Sum", "resolve", "restore"]

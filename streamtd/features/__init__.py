"""Dictionaries: the families of features that a value function is built from."""

from streamtd.features.base import Dictionary, Panel, Selection
from streamtd.features.check import check_dictionary
from streamtd.features.custom import Function
from streamtd.features.fourier import Fourier, RandomFourier
from streamtd.features.identity import Identity
from streamtd.features.noise import Noise
from streamtd.features.onehot import OneHot
from streamtd.features.polynomial import Polynomial
from streamtd.features.rbf import RBF
from streamtd.features.resolving import DictionaryTooLargeError, resolve
from streamtd.features.restoring import restore
from streamtd.features.stored import Stored
from streamtd.features.sum import Sum
from streamtd.features.tiles import Tiles

__all__ = [
    "RBF",
    "Dictionary",
    "DictionaryTooLargeError",
    "Fourier",
    "Function",
    "Identity",
    "Noise",
    "OneHot",
    "Panel",
    "Polynomial",
    "RandomFourier",
    "Selection",
    "Stored",
    "Sum",
    "Tiles",
    "check_dictionary",
    "resolve",
    "restore",
]

"""Spec strings: `kind:argument:flag:key=value@columns`, joined by `+`."""

import difflib
import inspect
import re
from typing import Any

from streamtd.features.base import Dictionary
from streamtd.features.builtin import GROUPINGS, BuiltIn
from streamtd.features.fourier import Fourier, RandomFourier
from streamtd.features.identity import Identity
from streamtd.features.noise import Noise
from streamtd.features.onehot import OneHot
from streamtd.features.polynomial import Polynomial
from streamtd.features.rbf import RBF
from streamtd.features.stored import Stored
from streamtd.features.sum import Sum
from streamtd.features.tiles import Tiles

KINDS: dict[str, type[BuiltIn]] = {
    cls.kind: cls for cls in (RBF, Tiles, OneHot, Fourier, Polynomial, RandomFourier, Noise)
}
_EXAMPLES = {
    "identity": "identity",
    "rbf": "rbf:2,4,8",
    "tiles": "tiles:8:tilings=16",
    "onehot": "onehot",
    "fourier": "fourier:5",
    "poly": "poly:3",
    "rff": "rff:1000:scale=0.2",
    "noise": "noise:1000",
}


def parse(spec: str) -> Dictionary:
    """The dictionary that a spec string describes, not yet bound."""
    terms = re.split(r"(?<!\d[eE])\+|\+(?!\d)", spec)  # 1e+3 is a number
    parts = [_parse_term(term.strip()) for term in terms]
    return parts[0] if len(parts) == 1 else Sum(*parts)


def _parse_term(term: str) -> Dictionary:
    head, at, columns = term.partition("@")
    kind, *words = (word.strip() for word in head.split(":"))
    kind = kind.lower()
    if kind not in _EXAMPLES:
        close = difflib.get_close_matches(kind, _EXAMPLES, n=1, cutoff=0.5)
        hint = f"did you mean {_EXAMPLES[close[0]]}? Otherwise " if close else ""
        raise ValueError(
            f"{kind!r} is not a dictionary; {hint}use one of {', '.join(_EXAMPLES.values())}"
        )
    if term.lower() == "identity":
        return Identity()
    try:
        cls = KINDS.get(kind, Stored)
        settings = _settings(cls, words)
        if at:
            names = [name.strip() for name in columns.split(",")]
            settings["columns"] = [int(name) if name.isdecimal() else name for name in names]
        return cls(**settings)
    except ValueError as error:
        raise ValueError(f"in {term!r}: {error}; an example is {_EXAMPLES[kind]}") from None


def _settings(cls: type[BuiltIn], words: list[str]) -> dict[str, Any]:
    parameters, settings = cls.parameters(), {}
    main = next((k for k, default in parameters.items() if default is inspect.Parameter.empty), "")
    for place, word in enumerate(words):
        key, equals, value = (part.strip() for part in word.partition("="))
        if word in GROUPINGS:
            key, value = "over", word
        elif not equals:
            key, value = main if place == 0 else "", word
        if key not in parameters or key in settings:
            options = ["pairs, each" if k == "over" else f"{k}=" for k in parameters if k != main]
            problem = "repeats a setting" if key in settings else "is not a setting"
            raise ValueError(f"{word!r} {problem}; it takes {', '.join(options) or 'none'}")
        settings[key] = value if key == "over" else _numbers(value)
    if main and main not in settings:
        raise ValueError(f"{cls.kind} needs its {main} after a colon")
    return settings


def _numbers(text: str) -> Any:
    try:
        values = [
            float(word) if re.search("[.eE]", word) else int(word) for word in text.split(",")
        ]
    except ValueError:
        raise ValueError(f"{text!r} is not a number or a list of numbers") from None
    return values[0] if len(values) == 1 else values

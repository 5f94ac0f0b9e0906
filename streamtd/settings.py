"""The keywords that `solve`, `lars_path` and `control` share, and their checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtd.system.container import FilePath
from streamtd.system.memory import parse_size

if TYPE_CHECKING:
    from streamtd.model import Model


class Progress(NamedTuple):
    """What a `progress` callback is told after each check of all features."""

    passes: int
    beta: float
    active: int
    violation: float

    def __str__(self) -> str:
        return (
            f"pass {self.passes}: beta {self.beta:.3g}, {self.active:,} active, "
            f"violation {self.violation:.1e}"
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See docs/reference.md for each keyword."""

    gamma: float
    beta: float | None = None
    beta_ratio: float | None = None
    max_active: int | None = None
    l2: float | None = None
    trace: float = 0.0
    intercept: bool = True
    standardize: bool | None = None
    refit: bool = False
    diagnostics: bool | None = None  # the estimate and the coverage; None: if beta is chosen
    warm_start: "Model | None" = None
    checkpoint: FilePath | None = None
    memory: int | str = "128MB"
    threads: int | None = None
    executor: Any = None
    progress: bool | Callable[[Progress], None] | None = False

    def __post_init__(self) -> None:
        for name in ("gamma", "trace"):
            require_number(name, getattr(self, name), 1)
        for name in ("beta", "beta_ratio", "l2"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name))
        if self.beta is not None and self.beta_ratio is not None:
            raise ValueError("both beta and beta_ratio are given; give one, or neither to choose")
        require_count("max_active", self.max_active, 0)
        require_count("threads", self.threads, 1)
        parse_size(self.memory)

    def target_beta(self, beta_max: float) -> float | None:
        """The beta asked for, or None if it is to be chosen from the data."""
        if self.beta_ratio is not None:
            return float(self.beta_ratio) * beta_max
        return None if self.beta is None else float(self.beta)


def require_number(name: str, value: Any, most: float = math.inf) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= most and math.isfinite(value)):
        wanted = "a finite number, 0 or more" if most == math.inf else f"a number in [0, {most}]"
        raise ValueError(f"{name} is {value!r}; give {wanted}")


def require_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} is {value!r}; give a whole number, {least} or more")


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; give one of {', '.join(choices)}")

"""What a user can say about how a log is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, TypeAlias

Columns: TypeAlias = str | Sequence[str] | None

_CHOICES = {
    "done_means": ("terminated", "truncated"),
    "action_row": ("leaving", "arriving"),
    "reward_row": ("leaving", "arriving"),
    "autoreset": ("next-step", "same-step", "none"),
    "decimal": (".", ","),
}


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of the command line. None leaves the choice to the log."""

    state: Columns = None
    next_state: Columns = None
    action: Columns = None
    next_action: Columns = None
    reward: str | float | None = None
    episode: Columns = None
    step: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    sample_weight: str | None = None
    done_means: str | None = None
    step_limit: int | None = None
    action_row: str | None = None
    reward_row: str | None = None
    autoreset: str | None = None
    delimiter: str | None = None
    decimal: str | None = None

    @classmethod
    def checked(cls, options: dict[str, Any]) -> "ReadOptions":
        """The options, or a ValueError that names the bad one."""
        known = [field.name for field in fields(cls)]
        for name, value in options.items():
            if name not in known:
                raise ValueError(f"unknown reading option {name!r}; they are {', '.join(known)}")
            if name in _CHOICES and value not in (None, *_CHOICES[name]):
                choices = " or ".join(map(repr, _CHOICES[name]))
                raise ValueError(f"{flag(name)} is {value!r}; give {choices}")
        self = cls(**options)
        if (limit := self.step_limit) is not None and not (
            isinstance(limit, Integral) and limit > 0
        ):
            raise ValueError(f"--step-limit is {limit!r}; give a whole number, 1 or more")
        if self.delimiter in ("tab", r"\t"):
            self = replace(self, delimiter="\t")
        if (mark := self.delimiter) is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"--delimiter is {mark!r}; give one character, such as ';' or 'tab'")
        return self

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def flag(option: str) -> str:
    """An option as it is spelt on the command line."""
    return "--" + option.replace("_", "-")

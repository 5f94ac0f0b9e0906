"""Checkpoints, as a journal of a solve's costly steps.

Solvers are deterministic, and do their costly work in steps with small results. A resumed solve
runs the same code, but takes each step's result from the journal for as long as that lasts.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from streamtd.errors import DataError, NoFixedPointError
from streamtd.solvers.fits import Fit, Stretch
from streamtd.system.container import FilePath, creating, opening, refuse_foreign, seal, unseal

Result = TypeVar("Result")

_RECORDS = {record.__name__: record for record in (Fit, Stretch)}
_SECONDS_BETWEEN_SAVES = 1.0
_WORK_TO_SAVING = 20  # saving takes at most a twentieth of the time


class Journal:
    """Results may nest tuples, lists, fits, stretches, arrays, numbers and None."""

    def __init__(
        self, path: FilePath | None = None, settings: dict[str, Any] | None = None
    ) -> None:
        self.path, self.settings = path, settings
        self.resumed = 0  # steps found in the file
        self._entries: list[Any] = []
        self._arrays: list[np.ndarray] = []
        self._position = 0
        self._next_save = monotonic() + _SECONDS_BETWEEN_SAVES

    def remember(self, step: Callable[[], Result]) -> Result:
        """The step's result. Steps do not nest, and change nothing but caches."""
        if self.path is None:
            return step()
        self._position += 1
        if self._position <= self.resumed:
            return self._decode(self._entries[self._position - 1])
        result = step()
        self._entries.append(self._encode(result))
        if monotonic() >= self._next_save:
            self.save()
        return result

    def save(self) -> None:
        assert self.path is not None
        start = monotonic()
        facts = {
            "settings": self.settings,
            "entries": self._entries,
            "arrays": [[array.dtype.name, array.shape] for array in self._arrays],
        }
        numbers = np.concatenate([np.zeros(0), *(array.ravel() for array in self._arrays)])
        with creating(self.path, "checkpoint") as file:
            seal(file, facts, {"numbers": numbers})
        spent = monotonic() - start
        self._next_save = monotonic() + max(_SECONDS_BETWEEN_SAVES, _WORK_TO_SAVING * spent)

    def load(self) -> None:
        assert self.path is not None and self.settings is not None
        with opening(self.path, "checkpoint") as file:
            facts, arrays = unseal(file)
        settings = json.loads(json.dumps(self.settings))
        if changed := [key for key in settings if facts["settings"].get(key) != settings[key]]:
            raise DataError(
                f"the checkpoint {self.path} is from other data or settings ({', '.join(changed)} "
                "changed); run with the same ones, or delete it to start afresh"
            )
        self._entries, self.resumed = facts["entries"], len(facts["entries"])
        ends = np.cumsum([np.prod(shape, dtype=int) for _, shape in facts["arrays"]], dtype=int)
        for (dtype, shape), flat in zip(facts["arrays"], np.split(arrays["numbers"], ends)):
            self._arrays.append(flat.astype(dtype).reshape(shape))

    def _encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self._arrays.append(value.copy())
            return {"array": len(self._arrays) - 1}
        if isinstance(value, tuple | list):
            items, name = [self._encode(item) for item in value], type(value).__name__
            return {name: items} if name in _RECORDS else items
        return value.item() if isinstance(value, np.generic) else value

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((name, content),) = value.items()
        return (
            self._arrays[content].copy()
            if name == "array"
            else _RECORDS[name](*self._decode(content))
        )


@contextmanager
def journalling(path: FilePath | None, settings: Callable[[], dict[str, Any]]) -> Iterator[Journal]:
    """A journal that resumes from `path` if that exists, and leaves it only if cut short."""
    if path is None:
        yield Journal()
        return
    journal = Journal(path, settings())
    refuse_foreign(path, "checkpoint")
    if os.path.exists(path) and os.path.getsize(path):
        journal.load()
    try:
        yield journal
    except NoFixedPointError:  # that is the answer, so nothing is left to resume
        Path(path).unlink(missing_ok=True)
        raise
    except (DataError, ValueError):
        raise
    except BaseException:  # Ctrl-C, in whatever form it arrives, or a lack of memory or workers
        journal.save()
        raise
    Path(path).unlink(missing_ok=True)

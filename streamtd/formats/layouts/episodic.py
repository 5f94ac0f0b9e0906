"""A table made of episodes, each with its own arrays."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from streamtd.errors import DataError
from streamtd.formats import names
from streamtd.formats.layouts.arrays import Array, Arrays
from streamtd.formats.roles import END_FLAGS
from streamtd.formats.table import Chunk, Field, Table, chunk_rows, quoted

# An episode's name, and a function that gives its array of some name, or None.
Episode: TypeAlias = tuple[str, Callable[[str], Array | None]]
# Lists the episodes, told which of their arrays will be asked for.
Episodes: TypeAlias = Callable[[Collection[str]], Iterator[Episode]]
EPISODE, IS_LAST, INVALID = "episode", "is_last", "invalid"


def episodic_table(
    path: Path,
    name: str,
    first: Arrays,
    episodes: Episodes,
    count: int,
    with_final: Collection[str] | None = None,
    numbered: bool = True,
    **conventions: Any,
) -> Table:
    """Join `count` episodes, whose arrays are like those in `first`.

    The arrays in `with_final` have T + 1 rows for T steps, and give each episode a last row that
    holds only its final state. A scalar flag belongs to the last step. `numbered` adds an id.
    """
    clock = names.find("reward", first) or names.find("action", first)
    clock = clock or min(
        (key for key in first if first[key].shape), key=lambda k: len(first[k]), default=None
    )
    if clock is None:
        raise DataError(f"{path}: its first episode holds no arrays; save the data set again")
    steps = len(first[clock])
    if with_final is None:
        longer = [key for key, array in first.items() if array.shape[:1] == (steps + 1,)]
        with_final = longer if any(map(names.is_state, longer)) else []
    fields = {
        key: array.field
        for key, array in first.items()
        if array.shape or _is_flag(key) or key == INVALID
    }
    fields |= {EPISODE: Field()} if numbered else {}
    fields |= {IS_LAST: Field()} if with_final else {}
    joiner = _Joiner(path, fields, episodes, clock, set(with_final), numbered)
    conventions = {
        "action_row": "leaving",
        **({EPISODE: EPISODE} if numbered else {}),
    } | conventions
    return Table(path, name, fields, joiner.read, count * steps, joiner.locate, conventions, False)


def _is_flag(key: str) -> bool:
    return any(names.find(role, [key]) for role in END_FLAGS)


class _Joiner:
    def __init__(
        self,
        path: Path,
        fields: dict[str, Field],
        episodes: Episodes,
        clock: str,
        with_final: set[str],
        numbered: bool,
    ) -> None:
        self.path, self.fields, self.episodes = path, fields, episodes
        self.clock, self.with_final, self.numbered = clock, with_final, numbered

    def read(self, wanted: Sequence[str]) -> Iterator[Chunk]:
        size = chunk_rows(self.fields[key] for key in wanted)
        pieces: dict[str, list[np.ndarray]] = {key: [] for key in wanted}
        held = 0
        for number, episode in enumerate(self.episodes({self.clock, *wanted})):
            clock = self._array(episode, self.clock)
            steps = len(clock)
            arrays = {key: self._column(episode, number, key, clock) for key in wanted}
            rows = steps + bool(self.with_final)
            for start in range(0, rows, size):
                stop = min(start + size, rows)
                for key, array in arrays.items():
                    pieces[key] += self._padded(key, array, start, stop)
                if (held := held + stop - start) >= size:
                    yield {key: np.concatenate(parts) for key, parts in pieces.items()}
                    pieces, held = {key: [] for key in wanted}, 0
        if held:
            yield {key: np.concatenate(parts) for key, parts in pieces.items()}

    def locate(self, row: int) -> str:
        for episode in self.episodes({self.clock}):
            rows = len(self._array(episode, self.clock)) + bool(self.with_final)
            if row < rows:
                break
            row -= rows
        return f"{episode[0]}, step {row} (counting from 0)"

    def _array(self, episode: Episode, key: str) -> Array:
        label, get = episode
        array = get(key)
        if array is None or array.problem:
            problem = array.problem if array is not None else "is missing; give every episode one"
            raise DataError(f"{self.path}, {label}: {quoted([key])} {problem}")
        return array

    def _column(self, episode: Episode, number: int, key: str, clock: Array) -> Array:
        steps = len(clock)
        if key == EPISODE and self.numbered:
            return Array((steps + 1,), np.dtype(int), lambda a, b: np.full(b - a, number))
        if key == IS_LAST and self.with_final:
            return Array((steps + 1,), np.dtype(bool), lambda a, b: np.arange(a, b) == steps)
        array = clock if key == self.clock else self._array(episode, key)
        if not array.shape:
            value = array.rows(0, 1)
            if key == INVALID:  # RLDS marks a whole episode
                return Array((steps + 1,), value.dtype, lambda a, b: value.repeat(b - a))
            return Array((steps,), value.dtype, lambda a, b: value * (np.arange(a, b) == steps - 1))
        place = f"{self.path}, {episode[0]}: {quoted([key])}"
        if len(array) != (expected := steps + (key in self.with_final)):
            reason = "one more, for the final state" if expected > steps else "as many"
            raise DataError(
                f"{place} has {len(array):,} rows for {steps:,} steps, and should have {reason}; "
                "save the episode again"
            )
        if steps and array.field.width != self.fields[key].width:
            raise DataError(
                f"{place} has {array.field.width} values a row, and {self.fields[key].width} in "
                "the first episode; give every episode the same"
            )
        return array

    def _padded(self, key: str, array: Array, start: int, stop: int) -> list[np.ndarray]:
        """Rows of an array. Past its end comes a filler that cannot pass for a state."""
        width, parts = self.fields[key].width, []
        if start < len(array):
            parts.append(array.rows(start, min(stop, len(array))).reshape(-1, width))
        if stop > len(array):
            if array.dtype.kind in "SUO":
                parts.append(np.full((1, width), ""))
            elif names.is_state(key) or (array.dtype.kind == "f" and not _is_flag(key)):
                parts.append(np.full((1, width), np.nan, np.float16))
            else:
                parts.append(np.zeros((1, width), array.dtype))
        return parts

"""A data set as the solvers take it: one store, several shards, or one batch in memory."""

import glob
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from streamtd.errors import DataError
from streamtd.space import MOST_ACTIONS, States, StateSpace
from streamtd.store.catalog import Catalog, Tally
from streamtd.store.checking import checked_batches
from streamtd.store.layout import SPARSE_ARRAYS, Block, checksum, states_of
from streamtd.store.packing import pack
from streamtd.store.reading import Store
from streamtd.system.container import FilePath

Data: TypeAlias = Store | FilePath | Sequence[Store | FilePath] | Mapping[str, Any]


class MemoryStore(Catalog):
    """One batch, packed into the same blocks as a store on disk."""

    def __init__(self, batch: Mapping[str, Any]) -> None:
        (checked,) = checked_batches([batch])
        self._blocks = list(pack([checked]))
        tally = Tally(checked["states"].shape[1])
        for block in self._blocks:
            tally.add(block)
        super().__init__(*tally.result(None, []))

    def read(self, block: int, names: Sequence[str]) -> Block:
        return {name: array for name, array in self._blocks[block].items() if name in names}

    def verify(self, block: int, arrays: Block, page_sums: np.ndarray | None = None) -> Block:
        return arrays  # they were never on disk

    def fingerprint(self) -> list[Any]:
        return [[checksum(array) for array in block.values()] for block in self._blocks]


class Log:
    """Shards that agree on their columns and actions, taken as one log."""

    def __init__(self, data: Data) -> None:
        shards = _shards(data)
        first = next(shards)
        self.shards, self.space = [first], first.space
        for shard in shards:
            _require_agreement(first, shard)
            self.space = _joint_space(self.space, shard.space)
            self.shards.append(shard.slim())
        self.keys = {key for shard in self.shards for key in shard.keys}
        self.summary = {key: sum(s.summary[key] for s in self.shards) for key in first.summary}
        self.summary["state_dim"] = first.space.dim
        self.actions = _joint_actions(self.shards)
        squares = sum(shard.facts["reward_squares"] for shard in self.shards)
        self.reward_scale = float(np.sqrt(squares / len(self)))

    def __len__(self) -> int:
        return self.summary["transitions"]

    def first_states(self) -> States:
        """A few of the log's states."""
        block = self.shards[0].verify(0, self.shards[0].read(0, ("states", *SPARSE_ARRAYS)))
        return states_of(block, self.space.dim)[:64]

    def fingerprint(self) -> int:
        """A number that changes with the samples, but not with the files' names or dates."""
        return zlib.crc32(repr([shard.fingerprint() for shard in self.shards]).encode())


def _shards(data: Data) -> Iterator[Catalog]:
    if isinstance(data, Mapping):
        yield MemoryStore(data)
        return
    seen = set()
    for item in data if isinstance(data, list | tuple) else [data]:
        if not isinstance(item, Store | str | os.PathLike):
            raise ValueError(
                f"cannot read a {type(item).__name__} as a log; give a store, its path, a list of "
                "those, or one dict of arrays (write_store takes a stream of dicts)"
            )
        for store in [item] if isinstance(item, Store) else map(Store, _matches(item)):
            if (real := os.path.realpath(store.path)) in seen:
                raise DataError(f"the shard {store.path} is given twice; give each shard once")
            seen.add(real)
            yield store
    if not seen:
        raise DataError("the list of stores is empty; give at least one")


def _matches(pattern: FilePath) -> Sequence[FilePath]:
    return [pattern] if os.path.exists(pattern) else sorted(glob.glob(str(pattern))) or [pattern]


def _require_agreement(first: Catalog, shard: Catalog) -> None:
    a, b = first.space, shard.space
    renamed = [(x, y) for x, y in zip(a.names or [], b.names or []) if x != y]
    for what, x, y in [
        ("the number of state columns", a.dim, b.dim),
        *(("the name of a state column", *names) for names in renamed[:1]),
        ("whether the states are sparse", a.sparse, b.sparse),
        ("what they hold of actions", *([k for k in s.keys if "act" in k] for s in (first, shard))),
    ]:
        if x != y:
            raise _disagreement(first, shard, f"{what} ({x!r} against {y!r})")


def _joint_actions(shards: list[Catalog]) -> np.ndarray | None:
    """A shard may lack a rare action, but may bring a new one only if written with the others."""
    labels = {shard: set(shard.facts["actions"] or []) for shard in shards}
    fullest = max(shards, key=lambda shard: len(labels[shard]))
    for shard in shards:
        related = _family(shard) is not None and _family(shard) == _family(fullest)
        if not related and not labels[shard] <= labels[fullest]:
            lists = f"{sorted(labels[fullest])} against {sorted(labels[shard])}"
            raise _disagreement(fullest, shard, f"their action labels ({lists})")
    joint = set().union(*labels.values())
    discrete = all(labels.values()) and len(joint) <= MOST_ACTIONS
    return np.array(sorted(joint)) if discrete else None


def _family(shard: Catalog) -> str | None:
    return shard.provenance[0].get("family") if shard.provenance else None


def _disagreement(a: Any, b: Any, what: str) -> DataError:
    return DataError(
        f"the shards {a.path} and {b.path} disagree on {what}; ingest their logs together, with "
        "the same options"
    )


def _joint_space(a: StateSpace, b: StateSpace) -> StateSpace:
    non_zero = np.rint(a.density * a.transitions) + np.rint(b.density * b.transitions)
    return StateSpace(
        low=np.minimum(a.low, b.low),
        high=np.maximum(a.high, b.high),
        integer=a.integer & b.integer,
        density=non_zero / (a.transitions + b.transitions),
        transitions=a.transitions + b.transitions,
        sparse=a.sparse,
        names=a.names or b.names,
    )

"""What is profiled: a built-in workload or a user's log, each at any size up to its own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from streamtd import workloads
from streamtd.features import Dictionary, Identity
from streamtd.features.builtin import BuiltIn
from streamtd.features.resolving import as_dictionary, resolve
from streamtd.features.sum import Sum, parts_of
from streamtd.store import Store
from streamtd.store.log import Data, Log

WORKLOADS = ("walk", "dense")
_SHARES = (8, 4, 2, 1)  # a sweep takes an eighth, a quarter, a half and all


class Width(NamedTuple):
    """One value of k: a dictionary, over the log's first columns."""

    features: str
    columns: int


class Subject(NamedTuple):
    """A log at any size, and the sizes to sweep unless the user gives others."""

    data: Callable[[int, int], Any]  # for (rows, columns): batches, or a list of stores
    transitions: list[int]
    widths: list[Width]
    active: list[int]
    names: Sequence[str] | None = None  # of the state columns, which a spec may use


def built_in(workload: str, gamma: float, features: Sequence[str], k: Sequence[int]) -> Subject:
    """`walk` has a few columns and many RBFs; `dense` has many stored columns."""
    if workload == "dense":
        return Subject(
            lambda m, columns: workloads.dense(m, columns, gamma),
            [2_000, 4_000, 8_000, 16_000],
            _widths(features or ["identity"], max(k, default=16_000), k),
            [50, 100, 200, 400],
        )
    finest = "rbf:2,4,8,16,32,64,128,256,512,1024"
    return Subject(
        lambda m, _: workloads.walk(m),
        [5_000, 10_000, 20_000, 40_000],
        _widths(features or [finest], 2, k),
        [40, 100, 250, 600],
    )


def logged(data: Data, features: Sequence[str], k: Sequence[int]) -> Subject:
    """The first rows and columns of a user's stores."""
    log = Log(data)
    stores = [shard for shard in log.shards if isinstance(shard, Store)]
    if not stores:
        raise ValueError("each point runs in its own process, so give a store; see write_store")

    def part(m: int, columns: int) -> Any:
        if m > len(log) or columns > log.space.dim:
            raise ValueError(
                f"the log has {len(log):,} transitions and {log.space.dim:,} columns, so it cannot "
                f"give {m:,} and {columns:,}; ask for fewer"
            )
        return stores if (m, columns) == (len(log), log.space.dim) else _head(stores, m, columns)

    widths = _widths(features or [resolve(None, log.space).spec], log.space.dim, k)
    sizes = [_size(width, log) for width in widths]
    most = min(800, len(log) // 8, sizes[min(1, len(sizes) - 1)] // 2)
    return Subject(part, _parts(len(log)), widths, _parts(max(most, 1)), log.space.names)


def _size(width: Width, log: Log) -> int:
    whole = width.columns == log.space.dim
    return resolve(width.features, log.space).size if whole else width.columns


def _parts(whole: int) -> list[int]:
    return sorted({max(whole // share, 1) for share in _SHARES})


def _widths(features: Sequence[str], dim: int, k: Sequence[int]) -> list[Width]:
    """Several specs as they are; fewer columns for `identity`; or else fewer levels."""
    dictionaries = [as_dictionary(spec) for spec in features]
    if len(features) == 1 and isinstance(dictionaries[0], Identity):
        return [Width("identity", columns) for columns in k or _parts(dim)]
    if k:
        raise ValueError("k counts the columns of `identity`; for others, give several features")
    if len(features) == 1:
        features = [_coarser(dictionaries[0], dropped).spec for dropped in (3, 2, 1, 0)]
    return [Width(spec, dim) for spec in dict.fromkeys(features)]


def _coarser(dictionary: Dictionary, dropped: int) -> Dictionary:
    """The dictionary without the finest levels of each part that has levels."""
    parts = []
    for part in parts_of(dictionary):
        if isinstance(part, BuiltIn) and (levels := part.settings().get("levels")):
            kept = sorted(levels)[: max(len(levels) - dropped, 1)]
            settings: dict[str, Any] = part.settings() | {"levels": kept, "columns": part.chosen}
            part = type(part)(**settings)
        parts.append(part)
    return Sum(*parts)


def _head(stores: list[Store], rows: int, columns: int) -> Iterator[dict[str, Any]]:
    for batch in (batch for store in stores for batch in store.batches()):
        head = {key: values[:rows] for key, values in batch.items()}
        yield head | {key: head[key][:, :columns] for key in ("states", "next_states")}
        if (rows := rows - len(head["rewards"])) == 0:
            return

"""Sweeping m, k and p, one at a time."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from streamtd.learning.evaluation import solve
from streamtd.profiling.fresh import measure
from streamtd.profiling.results import Profile
from streamtd.profiling.subjects import WORKLOADS, Subject, Width, built_in, logged
from streamtd.settings import Settings, require_choice, require_count
from streamtd.store import write_store
from streamtd.store.log import Data

_NEAR = 1.1  # a support within this factor of the one wanted will do
_MOST_TRIES = 24
_LEAST_RATIO = 1e-6
_TINY = 64  # transitions, and stored columns, of the solve that shows the memory of the libraries


def profile(
    data: Data | None = None,
    features: str | Sequence[str] | None = None,
    *,
    workload: str | None = None,
    gamma: float = 0.9,
    m: Sequence[int] = (),
    k: Sequence[int] = (),
    p: Sequence[int] = (),
    method: str = "lctd",
    memory: int | str = "32MB",
    threads: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Profile:
    """Measure `solve` on stores, or on the workload "walk" (the default) or "dense".

    `m`, `k` and `p` replace the values that are swept; `k` is for `identity`, and for other
    dictionaries `features` takes several specs. While one size is swept, each of the others stays
    at its second value. `progress` is told the share of the points that is done.
    """
    if data is not None and workload is not None:
        raise ValueError("both a store and a workload are given; give one")
    require_choice("workload", workload or "walk", WORKLOADS)
    require_choice("method", method, ("lctd", "lars", "omp"))
    for name, values in {"m": m, "k": k, "p": p}.items():
        for value in values:
            require_count(f"a value of {name}", value, 1)
    settings: dict[str, Any] = {"gamma": gamma, "memory": memory, "threads": threads}
    Settings(**settings)
    m, k, p = (sorted({int(value) for value in values}) for values in (m, k, p))
    specs = [features] if isinstance(features, str) else features or []
    subject = (
        built_in(workload or "walk", gamma, specs, k) if data is None else logged(data, specs, k)
    )
    axes: dict[str, Sequence[Any]] = {
        "m": m or subject.transitions,
        "k": subject.widths,
        "p": p or subject.active,
    }
    held = {axis: values[min(1, len(values) - 1)] for axis, values in axes.items()}
    plan = [(axis, held | {axis: v}) for axis in axes if len(axes[axis]) > 1 for v in axes[axis]]
    if not plan:
        raise ValueError("there is nothing to sweep; give two or more values of m, k or p")
    with tempfile.TemporaryDirectory(prefix="streamtd-") as folder:
        bench, points = _Bench(subject, Path(folder), settings | {"method": method}), []
        bench.stores(axes["m"][-1], held["k"].columns)  # a size that is refused fails early
        for done, (axis, sizes) in enumerate(plan, 1):
            points.append({"sweep": axis, **bench.point(**sizes)})
            if progress:
                progress(done / len(plan))
        return Profile(points, bench.idle_bytes())


class _Bench:
    """Makes each store, and measures each point, once."""

    def __init__(self, subject: Subject, folder: Path, settings: dict[str, Any]) -> None:
        self._subject, self._folder, self._settings = subject, folder, settings
        self._ratio = 0.5  # where the last search ended, and the next begins
        self.stores, self.point = cache(self._stores), cache(self._point)

    def idle_bytes(self) -> int:
        """The peak memory of a tiny solve: Python, the libraries and the kernels."""
        features, columns = self._subject.widths[0]
        columns = min(columns, _TINY) if features == "identity" else columns
        stores = self.stores(min(_TINY, self._subject.transitions[-1]), columns)
        # The tiny log may have no terminal step, which gamma = 1 would need.
        keywords = self._settings | {"features": features, "gamma": 0.0, "beta_ratio": 0.9}
        return measure(stores, keywords)["peak_bytes"]

    def _stores(self, m: int, columns: int) -> list[str]:
        data, names = self._subject.data(m, columns), self._subject.names
        if not isinstance(data, list):
            path = self._folder / f"{m}x{columns}.h5"
            data = [write_store(path, data, columns=names and names[:columns])]
        return [str(store.path) for store in data]

    def _point(self, m: int, k: Width, p: int) -> dict[str, Any]:
        stores, keywords = self.stores(m, k.columns), self._settings | {"features": k.features}
        keywords["beta_ratio"] = self._ratio = _ratio_for(p, stores, keywords, self._ratio)
        return measure(stores, keywords) | {"beta_ratio": self._ratio, "spec": k.features}


def _ratio_for(wanted: int, stores: list[str], keywords: dict[str, Any], ratio: float) -> float:
    """A `beta_ratio` that selects about `wanted` features, by a search that is not timed."""
    model, misses = None, {}
    crowded, empty = 0.0, math.inf  # ratios that select too many, and too few
    for _ in range(_MOST_TRIES):
        model = solve(stores, beta_ratio=ratio, warm_start=model, **keywords)
        share = max(len(model.support), 0.5) / wanted
        misses[ratio] = max(share, 1 / share)
        crowded, empty = (ratio, empty) if share > 1 else (crowded, ratio)
        if misses[ratio] <= _NEAR or ratio < _LEAST_RATIO or empty < 1.01 * crowded:
            break
        # Short steps, as the support can grow tenfold once beta falls into the noise.
        ratio *= min(max(share, 0.5), 4.0)
        if not crowded < ratio < empty:
            ratio = math.sqrt(crowded * empty)
    return min(misses, key=misses.__getitem__)

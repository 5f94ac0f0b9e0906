"""The measured points of a profile, their scaling exponents, and their CSV and plot."""

import csv
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtd.system.atomic import replacing
from streamtd.system.container import FilePath
from streamtd.system.optional import import_extra
from streamtd.system.timing import PHASES

AXES = {"m": "transitions", "k": "features", "p": "selected features"}
# The most that each cost should grow. Memory is O(k + p²) plus the budget; time is a few passes
# of O(mk), blocks of O(mp²), and factorisations of O(p³).
PREDICTED = {"memory": {"m": 0, "k": 1, "p": 2}, "time": {"m": 1, "k": 1, "p": 3}}
COLUMNS = (
    *("sweep", "m", "k", "p", "seconds", "peak_bytes", "passes", "bytes_read"),
    *(*PHASES, "beta_ratio", "spec"),
)
_RESOLUTION = 2e6  # bytes; peaks differ by about this much from run to run


@dataclass(frozen=True, repr=False)
class Profile:
    """`points` are dicts of `COLUMNS`. `idle_bytes` is the peak memory of a tiny solve."""

    points: list[dict[str, Any]]
    idle_bytes: int

    @property
    def exponents(self) -> dict[str, dict[str, float | None]]:
        """For each size swept, the log-log slopes of the time and of the memory above idle."""
        return {
            axis: {
                cost: _slope(self._series(axis, axis), self._costs(axis, cost))
                for cost in PREDICTED
            }
            for axis in self._swept
        }

    def __repr__(self) -> str:
        return f"<Profile of {len(self.points)} points, over {', '.join(self._swept)}>"

    def save_csv(self, path: FilePath) -> None:
        """Write one row a point."""
        with replacing(path) as temporary, open(temporary, "x", newline="", encoding="utf-8") as f:
            writer = csv.DictWriter(f, COLUMNS, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(self.points)

    def figure(self) -> Any:
        """A Matplotlib figure: time by phase, and memory above idle, against each size."""
        figures = import_extra("matplotlib.figure", "plot", "plotting a profile")
        figure = figures.Figure(figsize=(4 * len(self._swept), 6.4), layout="constrained")
        grid = figure.subplots(2, len(self._swept), squeeze=False, sharex="col", sharey="row")
        for axis, (top, bottom) in zip(self._swept, grid.T):
            sizes, memory = self._series(axis, axis), self._costs(axis, "memory") / 1e6
            top.plot(sizes, self._costs(axis, "time"), "ko-", label="wall time")
            for phase in PHASES:
                top.plot(sizes, self._series(axis, phase), ".-", linewidth=1, label=phase)
            bottom.plot(sizes, memory, "ko-", label="measured")
            bound = memory[0] * (sizes / sizes[0]) ** PREDICTED["memory"][axis]
            bottom.plot(sizes, bound, "--", color="grey", label="steepest in O(k + p²)")
            for ax in top, bottom:
                ax.set(xscale="log", yscale="log")
            bottom.set_xticks(sizes, [f"{size:,.0f}" for size in sizes], fontsize="small")
            bottom.set_xticks([], minor=True)
            bottom.set_xlabel(f"{axis}: {AXES[axis]}")
        for ax, unit in zip(grid[:, 0], ("seconds", "peak memory above idle (MB)")):
            ax.set_ylabel(unit)
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize="small")
        return figure

    def save_plot(self, path: FilePath) -> None:
        """Write the figure as a PNG."""
        with replacing(path) as temporary:
            self.figure().savefig(temporary, format="png", dpi=110)

    @property
    def _swept(self) -> list[str]:
        return list(dict.fromkeys(point["sweep"] for point in self.points))

    def _series(self, axis: str, column: str) -> np.ndarray:
        values = np.array([point[column] for point in self.points if point["sweep"] == axis], float)
        return np.maximum(values, 1) if column in AXES else values

    def _costs(self, axis: str, cost: str) -> np.ndarray:
        if cost == "time":
            return self._series(axis, "seconds")
        return np.maximum(self._series(axis, "peak_bytes") - self.idle_bytes, _RESOLUTION)


def _slope(sizes: np.ndarray, costs: np.ndarray) -> float | None:
    if np.ptp(sizes) == 0:
        return None
    return float(np.polyfit(np.log(sizes), np.log(costs), 1)[0])

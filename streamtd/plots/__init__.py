"""Plots of a model. Each takes the model and, optionally, Matplotlib axes, and returns the axes."""

from streamtd.system.optional import import_extra

import_extra("matplotlib", "plot", "plotting")

from streamtd.plots.canvas import NothingToPlotError  # noqa: E402
from streamtd.plots.curves import iterations, selection, weight_paths, weights  # noqa: E402
from streamtd.plots.maps import coverage, policy, values  # noqa: E402

__all__ = [
    "NothingToPlotError",
    "coverage",
    "iterations",
    "policy",
    "selection",
    "values",
    "weight_paths",
    "weights",
]

"""Plots over the states: the values, the greedy policy, and where the log is thin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import binary_dilation

from streamtd.linear import greedy
from streamtd.model import Model
from streamtd.plots.canvas import ACCENT, NothingToPlotError, colours, label, legend, prepared
from streamtd.plots.slices import Slice, coverage_slice, slice_of

Columns = Sequence[int | str] | None


def values(
    model: Model, ax: Axes | None = None, columns: Columns = None, box: Any = None, at: Any = None
) -> Axes:
    """The value over one or two `columns` within `box`, with the others as in the state `at`.

    For a Q-function: each action's value over one column, or the best action's over two.
    """
    view = slice_of(model, columns, box, at)
    found = view.values(model)
    ax = _framed(ax, view)
    if len(view.columns) == 2:
        image = _image(ax, view, found.max(axis=0), cmap="viridis")
        title = "value" if model.actions is None else "value of the best action"
        ax.figure.colorbar(image, ax=ax, label=title)
        _fade_unvisited(ax, model, view)
        return ax
    lines = [
        ax.plot(view.centres[0], curve[:, 0], color=colour, marker="." * view.discrete)[0]
        for curve, colour in zip(found, colours(len(found)))
    ]
    if model.actions is not None:
        legend(ax, lines, [f"action {action}" for action in model.actions])
    ax.set_ylabel("value")
    return ax


def policy(
    model: Model, ax: Axes | None = None, columns: Columns = None, box: Any = None, at: Any = None
) -> Axes:
    """The greedy action. The arguments are those of `values`."""
    actions = _actions(model)
    view = slice_of(model, columns, box, at)
    chosen, palette = greedy(view.values(model)), colours(len(actions))
    ax = _framed(ax, view)
    _image(ax, view, chosen, cmap=ListedColormap(palette), vmin=-0.5, vmax=len(palette) - 0.5)
    used = np.unique(chosen)
    patches = [Patch(color=palette[code]) for code in used]
    legend(ax, patches, [f"action {action}" for action in actions[used]], across=4)
    if len(view.columns) == 2:
        _fade_unvisited(ax, model, view)
    else:
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    return ax


def coverage(model: Model, ax: Axes | None = None, greedy_only: bool = False) -> Axes:
    """The log's transitions in each cell; with `greedy_only`, those that took the greedy action."""
    view, by_action = coverage_slice(model), model.tables["coverage"]["counts"]
    counts, title = by_action.sum(axis=0), "transitions"
    if greedy_only:
        if len(by_action) != len(_actions(model)) or len(view.columns) < model.state_dim:
            raise NothingToPlotError("a cell has no one greedy action, as it spans other columns")
        counts = np.take_along_axis(by_action, greedy(view.values(model))[None], axis=0)[0]
        title = "transitions with the greedy action"
    ax = _framed(ax, view)
    if len(view.columns) == 1:
        ax.stairs(counts[:, 0], view.edges[0], fill=True, color=ACCENT, alpha=0.7)
        ax.set_ylabel(title)
        return ax
    scale = LogNorm(1, max(by_action.sum(axis=0).max(), 10))
    shades = ListedColormap(colormaps["Blues"](np.linspace(0.25, 1)))
    image = _image(ax, view, np.ma.masked_equal(counts, 0), cmap=shades, norm=scale)
    ax.figure.colorbar(image, ax=ax, label=f"{title} (white: none)", format="{x:,.0f}")
    return ax


def _actions(model: Model) -> np.ndarray:
    if model.actions is None:
        raise NothingToPlotError("the model has state values only; control learns a policy")
    return model.actions


def _framed(ax: Axes | None, view: Slice) -> Axes:
    ax = prepared(ax)
    for axis, name in zip((ax.xaxis, ax.yaxis), view.names):
        axis.set_label_text(label(name))
        if view.discrete:
            axis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def _image(ax: Axes, view: Slice, cells: np.ndarray, **style: Any) -> Any:
    extent: Any = (*view.extent, 0, 1)[:4]
    return ax.imshow(
        cells.T, origin="lower", extent=extent, aspect="auto", interpolation="nearest", **style
    )


def _fade_unvisited(ax: Axes, model: Model, view: Slice) -> None:
    """Wash out the cells with no logged state in or beside them: there the model extrapolates."""
    table = model.tables.get("coverage")
    if table is None or table["columns"].tolist() != view.columns or view.discrete:
        return
    near = binary_dilation(table["counts"].any(axis=0), np.ones((3, 3), bool))
    white, limits = ListedColormap(["white"]), ax.axis()
    _image(ax, coverage_slice(model), np.ma.masked_array(near, near), cmap=white, alpha=0.6)
    ax.axis(limits)

"""Plots of how a model came about: its weights, its path, the choice of beta, and its policies."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csc_array

from streamtd.model import Model
from streamtd.plots.canvas import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    NothingToPlotError,
    colours,
    label,
    legend,
    prepared,
)
from streamtd.solvers.fits import CERTIFIED

_MOST_LINES = 150
_NAMED_LINES = 4


def weights(model: Model, ax: Axes | None = None, count: int = 15) -> Axes:
    """The largest weights, by name."""
    if not (largest := model.largest(count)):
        raise NothingToPlotError("no feature is selected; a smaller beta lets some in")
    ax = prepared(ax)
    names, sizes = zip(*largest)
    positive, negative = colours(2)
    ax.barh(range(len(sizes)), sizes, color=[positive if s > 0 else negative for s in sizes])
    ax.set_yticks(range(len(sizes)), [label(name) for name in names])
    ax.set(xlabel="weight", ylim=(len(sizes) - 0.5, -0.5))
    ax.axvline(0, color=INK, linewidth=0.8)
    return ax


def weight_paths(model: Model, ax: Axes | None = None) -> Axes:
    """The weights against beta. The model's largest are named, and the smallest are left out."""
    path = model.path
    if path is None or not len(path.data):
        raise NothingToPlotError(
            "the model holds no path on which a weight moves; use the method lars, or let "
            "streamtd choose beta"
        )
    features, column = np.unique(path.indices, return_inverse=True)
    point = np.repeat(np.arange(len(path)), np.diff(path.indptr))
    table = csc_array((path.data, (point, column)), shape=(len(path), len(features)))
    peaks = abs(table).max(axis=0).toarray().ravel()
    ax = prepared(ax)
    rest = table[:, np.argsort(-peaks)[:_MOST_LINES]].toarray()
    ax.plot(path.betas, rest, color=FAINT, linewidth=0.7, rasterized=rest.size > 20_000)
    ranked = model.support[np.argsort(-np.abs(model.coefficients), kind="stable")]
    named = ranked[np.isin(ranked, features)][:_NAMED_LINES]
    marker = "" if path.continuous else "."
    lines = [
        ax.plot(path.betas, table[:, [place]].toarray(), color=colour, marker=marker)[0]
        for place, colour in zip(features.searchsorted(named), colours(len(named)))
    ]
    names = [f"{rank}. {model.feature_name(feature)}" for rank, feature in enumerate(named, 1)]
    legend(ax, lines, names, across=1)
    ax.set_ylabel("weight")
    _beta_axis(ax, path.betas, model.beta)
    return ax


def selection(model: Model, ax: Axes | None = None) -> Axes:
    """The score of each candidate beta (lower is better), and the size of its support."""
    if (table := model.tables.get("selection")) is None:
        raise NothingToPlotError("beta was given; leave it out to have it chosen from the data")
    betas = table["beta"]
    scores = np.where(np.isfinite(table["score"]), table["score"], np.nan)
    ax = prepared(ax)
    ax.plot(betas, scores, color=ACCENT, marker=".")
    if (biased := table.get("biased", np.zeros(0, bool))).any():
        (crosses,) = ax.plot(betas[biased], scores[biased], "x", color=MUTED)
        legend(ax, [crosses], ["ruled out as biased"])
    known = scores[~np.isnan(scores)]
    if len(known) and 0 < 20 * known.min() < known.max():
        ax.set_yscale("log")
    if "error" in table:
        low, high = scores - table["error"], scores + table["error"]
        ax.set_ylim(ax.get_ylim())  # a wide band must not flatten the curve
        ax.fill_between(betas, low, high, color=ACCENT, alpha=0.15, linewidth=0)
    ax.set_ylabel("score (lower is better)", color=ACCENT)
    _support_axis(ax, betas, table["active"], model.shared)
    _beta_axis(ax, betas, model.beta)
    return ax


def iterations(model: Model, ax: Axes | None = None) -> Axes:
    """How far each policy's weights were from a greedy fixed point. Bands mark each beta."""
    if (table := model.tables.get("iterations")) is None:
        raise NothingToPlotError("no policy was iterated; control does that, with lcmpi or lspi")
    betas = table["beta"]
    turns = np.arange(1, len(betas) + 1)
    starts = np.flatnonzero(np.diff(betas, prepend=np.nan) != 0)
    ax = prepared(ax)
    for band, run in enumerate(np.split(turns, starts[1:])):
        if band % 2:
            ax.axvspan(run[0] - 0.5, run[-1] + 0.5, color=FAINT, alpha=0.3, linewidth=0)
        # All that is certified is drawn at one level, so that round-off does not set the scale.
        violations = np.maximum(table["greedy_violation"][run - 1], CERTIFIED)
        ax.plot(run, violations, color=ACCENT, marker=".")
    ax.axhline(CERTIFIED, color=INK, linewidth=0.8, linestyle="--")
    ax.set(yscale="log", xlabel="policy", xlim=(0.5, len(turns) + 0.5))
    ax.set_ylabel("greedy violation (dashed: converged)", color=ACCENT)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    _support_axis(ax, turns, table["active"], model.shared)
    return ax


def _beta_axis(ax: Axes, betas: np.ndarray, own: float) -> None:
    positive = betas[betas > 0]
    if len(positive) == len(betas):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive.min())
    ax.axvline(own, color=INK, linewidth=0.8, linestyle="--")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("β (dashed: this model)")


def _support_axis(ax: Axes, places: np.ndarray, active: np.ndarray, shared: bool) -> None:
    right = ax.twinx()
    right.spines["top"].set_visible(False)
    right.plot(places, active, color=MUTED, linewidth=1, drawstyle="steps-mid")
    right.set_ylabel("selected features" + " (shared ones once)" * shared, color=MUTED)
    right.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))

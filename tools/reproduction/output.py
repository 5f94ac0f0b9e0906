"""Markdown tables on stdout, and the figures of docs/experiments.md."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measuring import header, row

FIGURES = Path(__file__).resolve().parents[2] / "docs" / "figures"


def table(names, rows):
    header(*names)
    for cells in rows:
        row(*cells)
    print()


def spread(values, digits=0):
    return f"{np.mean(values):.{digits}f} ± {np.std(values):.{digits}f}"


@contextmanager
def figure(name, panels=1):
    drawing = Figure(figsize=(1 + 3.6 * panels, 3.1), layout="constrained")
    axes = drawing.subplots(1, panels, squeeze=False)[0]
    yield axes
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False)
    drawing.savefig(FIGURES / f"{name}.png", dpi=90)


def curve(ax, x, runs, label):
    """The mean of each row of runs, with its 95% interval."""
    error = 1.96 * np.std(runs, axis=1, ddof=1) / np.sqrt(np.shape(runs)[1])
    ax.errorbar(x, np.mean(runs, axis=1), error, marker="o", markersize=3, capsize=2, label=label)

"""What all plots share: axes, colours, legends, and names that stay text."""

from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes

from streamtd.system.text import printable

INK, MUTED, FAINT, ACCENT = "#1f2937", "#6b7280", "#d1d5db", "#2563eb"
_COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#332288")
_LONGEST = 56
_MOST_IN_LEGEND = 12


class NothingToPlotError(ValueError):
    """The model does not hold what this plot shows. The message says how to get it."""


def prepared(ax: Axes | None) -> Axes:
    """The axes, or those of a new figure, with a light frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(name: object) -> str:
    """A name cut to fit, in which `$` starts no mathematics."""
    text = printable(name)
    return (text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…").replace("$", r"\$")


def colours(count: int) -> list[Any]:
    """Distinct colours, safe for colour-blind readers while they are few."""
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return [colormaps["turbo"]((number + 0.5) / count) for number in range(count)]


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], across: int = 3) -> None:
    """A legend above the axes, where it hides nothing. A long one is left out."""
    if 0 < len(handles) <= _MOST_IN_LEGEND:
        texts = [label(name) for name in names]
        ax.legend(
            handles,
            texts,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=max(1, min(across, 72 // (max(map(len, texts)) + 4))),
            frameon=False,
            fontsize="small",
            handlelength=1.2,
            columnspacing=1.2,
            borderpad=0,
        )

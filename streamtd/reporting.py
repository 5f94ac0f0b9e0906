"""One self-contained HTML page about a model."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from streamtd import plots
from streamtd.facts import model_facts
from streamtd.model import Model, load_model
from streamtd.plots.slices import column_name, slice_of
from streamtd.solvers.fits import CERTIFIED
from streamtd.system.atomic import replacing
from streamtd.system.container import FilePath
from streamtd.system.optional import import_extra
from streamtd.system.outputs import require_ending, require_writable
from streamtd.system.text import printable

_MOST_FEATURES = 1000
_MOST_HELD = 8  # columns named in the description of a slice
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "streamtd", "font.size": 9}


class Picture(NamedTuple):
    """A plot as a data address, or the reason that there is none."""

    title: str
    caption: str
    address: str | None


def report(model: Model | FilePath, path: FilePath) -> Path:
    """Write the report of a model, or of a model file, to an .html file. Returns its path."""
    jinja2 = import_extra("jinja2", "plot", "a report")
    require_ending(path, (".html", ".htm"))
    require_writable(path, [] if isinstance(model, Model) else [model])
    name = None if isinstance(model, Model) else os.path.basename(model)
    model = model if isinstance(model, Model) else load_model(model)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["text"] = printable
    page = environment.from_string(files("streamtd").joinpath("report.jinja").read_text("utf-8"))
    html = page.render(
        model=model,
        name=name,
        facts=list(model_facts(model)),
        certified=model.violation <= CERTIFIED,
        features=model.largest(_MOST_FEATURES),
        held=_held_columns(model),
        maps=list(_maps(model)),
        history=list(_history(model)),
    )
    with replacing(path) as temporary:
        temporary.write_text(html, "utf-8")
    return Path(path)


def _maps(model: Model) -> Iterator[Picture]:
    draw = partial(_picture, model)
    faded = " Any pale area is far from every logged state." * (
        "coverage" in model.tables and model.state_dim > 1
    )
    yield draw(plots.values, "Values", f"The expected discounted return from each state.{faded}")
    if model.actions is not None:
        yield draw(plots.policy, "Policy", "The action with the highest value at each state.")
    yield draw(
        plots.coverage,
        "Where the data is thin",
        "Logged transitions in each cell. Where there are few, the model extrapolates.",
    )
    if model.actions is not None and model.state_dim <= 2 and "coverage" in model.tables:
        yield draw(
            partial(plots.coverage, greedy_only=True),
            "Support for the policy",
            "Transitions that took the action which the policy takes at the cell's centre.",
        )


def _history(model: Model) -> Iterator[Picture]:
    draw = partial(_picture, model)
    yield draw(plots.weight_paths, "Weight paths", "Features enter as the penalty β falls.")
    yield draw(
        plots.selection, "Choice of β", "Each candidate's score, and its number of features."
    )
    if "iterations" in model.tables:
        yield draw(
            plots.iterations,
            "Policy iteration",
            "How far each policy's weights were from a fixed point of their own greedy policy. "
            "Each band is one β.",
        )


def _picture(model: Model, plot: Callable[..., Any], title: str, caption: str) -> Picture:
    from matplotlib import style
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(5.2, 3.7), layout="constrained")
        try:
            plot(model, figure.add_subplot())
        except plots.NothingToPlotError as reason:
            return Picture(title, f"Not drawn: {reason}.", None)
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Picture(title, caption, f"data:image/svg+xml;base64,{encoded}")


def _held_columns(model: Model) -> str:
    """Where the maps hold the columns that they do not show."""
    try:
        view = slice_of(model)
    except plots.NothingToPlotError:
        return ""
    others = [column for column in range(model.state_dim) if column not in view.columns]
    named = ", ".join(f"{column_name(model, c)} = {view.at[c]:.3g}" for c in others[:_MOST_HELD])
    return named + f" and {len(others) - _MOST_HELD:,} more" * (len(others) > _MOST_HELD)

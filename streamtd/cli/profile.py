"""`streamtd profile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamtd.cli.options import Options, numbers, with_options
from streamtd.cli.terminal import JsonFlag, note, print_facts, print_json, progress_bar
from streamtd.system.optional import MissingExtraError

if TYPE_CHECKING:
    from streamtd.profiling import Profile

_OPTIONS: Options = {
    "workload": (str, "walk|dense", "The built-in log, if no store is given. Default: walk."),
    "features": (list[str], "SPEC", "The dictionary. Give it several times to sweep k over those."),
    "gamma": (float, "NUMBER", "The discount. Default: 0.9."),
    "m": (str, "NUMBERS", "The transitions to sweep, separated by commas."),
    "k": (str, "NUMBERS", "The columns to sweep, for the identity dictionary."),
    "p": (str, "NUMBERS", "The selected features to sweep."),
    "method": (str, "lctd|lars|omp", "Default: lctd."),
    "memory": (str, "SIZE", "The budget for buffers. Default: 32MB."),
    "threads": (int, "N", "Default: one a core."),
}


@with_options("keywords", _OPTIONS)
def profile(
    stores: Annotated[
        list[str] | None, typer.Argument(metavar="[STORE]", help="A store, or its shards.")
    ] = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FOLDER", help="For profile.csv and profile.png."),
    ] = Path("streamtd-profile"),
    as_json: JsonFlag = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Measure how time and memory grow with m, k and p."""
    from streamtd import profiling
    from streamtd.profiling.results import PREDICTED
    from streamtd.system.outputs import require_writable

    for axis in keywords.keys() & {"m", "k", "p"}:
        values = numbers(f"--{axis}", keywords[axis])
        keywords[axis] = [int(value) if value.is_integer() else value for value in values]
    if output.is_file():
        raise FileExistsError(f"{output} is a file; give -o a folder")
    table, plot = output / "profile.csv", output / "profile.png"
    for path in [table, plot] if output.exists() else [output]:
        require_writable(path, stores or [])
    with progress_bar("Profiling") as progress:
        result = profiling.profile(stores or None, progress=progress, **keywords)
    output.mkdir(exist_ok=True)
    result.save_csv(table)
    written = [table]
    try:
        result.save_plot(plot)
        written.append(plot)
    except MissingExtraError as error:
        note(str(error))
    if as_json:
        fitted = {"exponents": result.exponents, "predicted": PREDICTED}
        print_json({**vars(result), **fitted, "files": written})
    else:
        _show(result, written)


def _show(result: "Profile", written: list[Path]) -> None:
    from streamtd.profiling.results import PREDICTED
    from streamtd.system.memory import format_size
    from streamtd.system.timing import PHASES

    rows = [["", "m", "k", "p", "seconds", "peak MB", "passes", "read MB", *PHASES]]
    for point in result.points:
        sizes = [f"{point[axis]:,}" for axis in "mkp"]
        peak, read = (f"{point[key] / 1e6:,.0f}" for key in ("peak_bytes", "bytes_read"))
        total, *phases = (f"{point[key]:.3f}" for key in ("seconds", *PHASES))
        rows.append([point["sweep"], *sizes, total, peak, str(point["passes"]), read, *phases])
    _print_table(rows)
    rows = [["exponent of", "memory", "at most, in O(k + p²)", "time", "at most"]]
    for axis, slopes in result.exponents.items():
        rows.append([axis])
        for cost, slope in slopes.items():
            rows[-1] += ["-" if slope is None else f"{slope:z.2f}", str(PREDICTED[cost][axis])]
    _print_table(rows)
    idle = f"{format_size(result.idle_bytes)}; memory exponents are fitted to the excess over this"
    print_facts([("idle memory", idle), *(("wrote", path) for path in written)])


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths)))
    print()

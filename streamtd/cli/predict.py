"""`streamtd predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from streamtd.cli.options import ModelFile, with_options
from streamtd.cli.reading import READ_OPTIONS


@with_options("reading", {name: READ_OPTIONS[name] for name in ("delimiter", "decimal")})
def predict(
    model: ModelFile,
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="A file, folder or glob of states, or a store.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv or .parquet file. Default: CSV on stdout."),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(metavar="COLUMNS", help="The state columns, if named unlike the model's."),
    ] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Write a model's values, or actions, for a table of states."""
    from streamtd import predictions
    from streamtd.formats import find_logs
    from streamtd.model import load_model
    from streamtd.system.outputs import require_writable

    columns = None if state is None else [name.strip() for name in state.split(",")]
    tables = predictions.predictions(load_model(model), table, columns, **reading)
    if output is None:
        predictions.write_csv(tables, sys.stdout.buffer)
        sys.stdout.flush()
    else:
        require_writable(output, [model, *find_logs(table)])
        predictions.save(tables, output)

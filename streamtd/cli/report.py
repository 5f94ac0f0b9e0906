"""`streamtd report`."""

from pathlib import Path
from typing import Annotated

import typer

from streamtd.cli.options import ModelFile
from streamtd.cli.terminal import print_facts


def report(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The page. Default: the model's name, with .html."),
    ] = None,
) -> None:
    """Write one self-contained HTML page about a model."""
    from streamtd import reporting

    page = reporting.report(model, output or model.with_suffix(".html"))
    print_facts([("wrote", page)])

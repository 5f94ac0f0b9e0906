"""The `streamtd` command: its subcommands, and how it fails."""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from streamtd import __version__
from streamtd.cli import evaluate, ingest, predict, profile, report, simulate, solve
from streamtd.cli.interrupts import interruptible
from streamtd.cli.terminal import showing_notes
from streamtd.errors import StreamTDError
from streamtd.system.text import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(ingest.inspect)
app.command()(ingest.ingest)
app.command()(simulate.simulate)
app.command()(solve.solve)
app.command()(solve.control)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(report.report)
app.command()(profile.profile)


def _show_version(wanted: bool) -> None:
    if wanted:
        print("streamtd", __version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Sparse value functions and policies from logged trajectories."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 1 on an error, 2 on bad usage, 130 on Ctrl-C."""
    try:
        with interruptible(), showing_notes():
            app(arguments, prog_name="streamtd")
    except (StreamTDError, ValueError, OSError, MemoryError) as error:
        _fail(f"error: {error}", 1)
    except SystemExit as stop:
        if stop.code == 130:  # Typer turns KeyboardInterrupt into this exit
            _fail("interrupted", 130)
        raise


def _fail(message: str, status: int) -> NoReturn:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    sys.exit(status)

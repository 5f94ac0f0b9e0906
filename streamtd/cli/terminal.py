"""What commands print: results on stdout, notes and progress on stderr."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamtd.system.text import printable

if TYPE_CHECKING:
    from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def console(stderr: bool = False) -> "Console":
    """A Rich console that takes text as it is, with no markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. NumPy values become plain ones."""
    print(json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    """Print labels and their values in two aligned columns."""
    lines = [(printable(label), printable(value)) for label, value in facts]
    width = max(len(label) for label, _ in lines)
    for label, value in lines:
        print(f"{label:<{width}}  {value}")


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. The bar shows only on a terminal."""
    from rich.progress import Progress

    with Progress(console=console(True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(description, total=1.0)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def status_line(first: str) -> Iterator[Callable[[object], None]]:
    """Yield a function that replaces a line of progress. It shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console(True), transient=True) as line:
        task = line.add_task(first, total=None)
        yield lambda text: line.update(task, description=str(text))


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            note(message)


@contextmanager
def showing_notes() -> Iterator[None]:
    """Show what the library logs as notes, each once."""
    logger, handler = logging.getLogger("streamtd"), _Notes()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

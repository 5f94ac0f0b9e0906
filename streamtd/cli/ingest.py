"""`streamtd inspect` and `streamtd ingest`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from streamtd.cli.reading import with_read_options
from streamtd.cli.terminal import JsonFlag, note, print_facts, print_json, progress_bar

Sources = Annotated[list[str], typer.Argument(metavar="FILES", help="Files, folders or globs.")]


@with_read_options
def inspect(sources: Sources, as_json: JsonFlag = False, *, reading: dict[str, Any]) -> None:
    """Show how logs would be read, and write nothing."""
    from streamtd import ingestion

    with progress_bar("Reading") as progress:
        summary = ingestion.inspect(sources, progress=progress, **reading)
    _show(summary, as_json)


@with_read_options
def ingest(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="The store to write.")],
    append: Annotated[bool, typer.Option("--append", help="Add to an existing store.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    shard_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Write numbered stores of about this size.")
    ] = None,
    as_json: JsonFlag = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Read logs into a store."""
    from streamtd.ingestion import ingest_with_summary

    with progress_bar("Ingesting") as progress:
        stores, summary = ingest_with_summary(
            sources,
            output,
            append=append,
            overwrite=overwrite,
            shard_size=shard_size,
            progress=progress,
            **reading,
        )
    written = [{"path": str(store.path), "transitions": len(store)} for store in stores]
    _show(summary | {"stores": written}, as_json)


def _show(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print_facts(_facts(summary))
    for message in summary["notes"]:
        note(message)


def _facts(summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for layout in summary["layouts"]:
        yield "files", _some(layout["files"], 3)
        yield "format", f"{layout['format']}, {layout['rows']}"
        for role, names in layout["columns"].items():
            yield "  " + role.replace("_", " "), _some(names)
        if layout["ignored"]:
            yield "  ignored", _some(layout["ignored"], 30)
    for count in ("transitions", "episodes", "terminated", "truncated", "state_dim"):
        yield count.replace("_", " "), f"{summary[count]:,}"
    yield "reward sum", f"{summary['reward_sum']:,.10g}"
    if isinstance(actions := summary["actions"], dict):
        shares = [f"{a} ({n / summary['transitions']:.1%})" for a, n in actions.items()]
        yield "actions", _some(shares)
    else:
        yield "actions", actions or "none"
    yield "chain breaks", f"{summary['chain_breaks']:,}"
    for label, key in (("dropped", "dropped"), ("kept", "kept")):
        for reason, count in summary[key].items():
            yield label, f"{count:,} ({reason})"
    for number, first in enumerate(summary["first"]):
        yield "" if number else "first", _transition(first)
    for store in summary.get("stores", []):
        yield "wrote", f"{store['path']} ({store['transitions']:,} transitions)"


def _some(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _transition(transition: dict[str, Any]) -> str:
    return "  ".join(
        key if value is True else f"{key}={_value(value)}"
        for key, value in transition.items()
        if value is not False
    )


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{' '.join(map(_value, value[:4]))}{' ...' * (len(value) > 4)}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)

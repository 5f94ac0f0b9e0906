"""`streamtd evaluate`, and how an estimate is shown."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from streamtd.cli.options import ModelFile, Options, with_options
from streamtd.cli.reading import with_read_options
from streamtd.cli.terminal import JsonFlag, print_facts, print_json, progress_bar

_OPTIONS: Options = {
    "policy": (Path, "MODEL", "For a model solved with --policy: that policy again."),
    "memory": (str, "SIZE", "The budget for buffers. Default: 128MB."),
    "threads": (int, "N", "Default: one a core."),
}
_SHARES = {
    "outside_box": ("outside the box", "of the states"),
    "agreement": ("agreement", "of the logged actions are the greedy ones"),
    "barely_supported": ("barely supported", "of the greedy actions"),
}


@with_read_options
@with_options("keywords", _OPTIONS)
def evaluate(
    model: ModelFile,
    sources: Annotated[
        list[str], typer.Argument(metavar="LOG", help="A store, its shards, or raw log files.")
    ],
    as_json: JsonFlag = False,
    *,
    keywords: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Estimate a model's start value on a held-out log, and show how well that log suits it."""
    import streamtd
    from streamtd.ingestion import as_stores

    loaded = streamtd.load_model(model)
    with (
        progress_bar("Reading") as progress,
        as_stores(sources, progress=progress, **reading) as stores,
    ):
        result = streamtd.evaluate(loaded, stores, **keywords)
    del result["coverage"]
    if as_json:
        print_json(result)
    else:
        print_facts(_facts(result))


def estimate_facts(estimate: Mapping[str, Any]) -> list[tuple[str, str]]:
    """An estimate as (label, text) lines."""
    policy, returns, level = estimate["policy"], estimate["mean_return"], estimate["level"]
    whose = "" if policy == "logged" else f", under the {policy} policy"
    if returns is None:
        logged = "none: episodes are cut short, or rows have weights"
    else:
        logged = _with_interval(returns, level) + ", of the log's own policy" * bool(whose)
    facts = [
        ("start value", _with_interval(estimate, level) + whose),
        ("uncorrected", f"{estimate['model_value']:,.5g} (the model's own mean at the starts)"),
        ("mean return", logged),
    ]
    if policy == "greedy":
        facts.insert(1, ("", "from the log alone, and no promise of the return in the real task"))
    return facts


def _with_interval(figure: Mapping[str, Any], level: float) -> str:
    value, low, high, count = (figure[key] for key in ("value", "low", "high", "episodes"))
    episodes = f"{count:,} episode{'s' * (count != 1)}"
    if low is None:
        return f"{value:,.5g} (too little data for an interval; {episodes})"
    size = max(abs(low), abs(high))
    digits = 3 + int(math.log10(size / max(high - low, 1e-6 * size) + 1)) if size else 1
    value, low, high = (f"{float(f'{x:.{digits}g}'):,.10g}" for x in (value, low, high))
    return f"{value} ({level:.0%} interval {low} to {high}; {episodes})"


def _facts(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "transitions", f"{result['transitions']:,}"
    yield from estimate_facts(result["estimate"])
    for key, (label, text) in _SHARES.items():
        if result[key] is not None:
            yield label, f"{result[key]:.1%} {text}"

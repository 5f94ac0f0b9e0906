"""What `solve` and `control` print at the end."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamtd.cli.terminal import print_facts, print_json

if TYPE_CHECKING:
    from streamtd.model import Model

_LARGEST = 5
_ATTRIBUTES = (
    *("method", "gamma", "trace", "beta", "beta_max", "l2", "violation", "greedy_violation"),
    *("converged", "passes", "steps", "transitions", "dropped", "actions", "intercept"),
    *("shared", "estimate", "notes"),
)


def show_model(
    model: "Model", output: Path | None, as_json: bool, *, chosen: bool, profile: bool
) -> None:
    """Print the summary. `chosen` says that the dictionary was not the user's choice."""
    from streamtd.system.resident import peak_resident_bytes

    costs = model.profile | {"peak_bytes": peak_resident_bytes()} if profile else None
    if as_json:
        print_json(_record(model) | {"model": output} | ({"profile": costs} if costs else {}))
    else:
        print_facts(_facts(model, output, chosen, costs))


def _record(model: "Model") -> dict[str, Any]:
    return {
        "features": model.dictionary.spec,
        "k": model.dictionary.size,
        "active": len(model.support),
        **{name: getattr(model, name) for name in _ATTRIBUTES},
        "seconds": model.profile["seconds"],
        "largest": [{"name": name, "weight": weight} for name, weight in model.largest(_LARGEST)],
    }


def _facts(
    model: "Model", output: Path | None, chosen: bool, costs: dict[str, float] | None
) -> Iterator[tuple[str, object]]:
    from streamtd.facts import cost_facts, model_facts

    yield "features", model.dictionary.spec + " (chosen from the data; see --features)" * chosen
    yield from model_facts(model)
    if costs:
        yield from cost_facts(costs)
    if model.estimate is not None:
        from streamtd.cli.evaluate import estimate_facts

        yield from estimate_facts(model.estimate)
    for rank, (name, weight) in enumerate(model.largest(_LARGEST)):
        yield "" if rank else "largest weights", f"{weight:<+10.4g} {name}"
    yield "model", "not saved; add -o MODEL to keep it" if output is None else output

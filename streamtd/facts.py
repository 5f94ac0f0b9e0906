"""A model's main figures in words, for the terminal and for the report."""

from collections.abc import Iterator, Mapping

from streamtd.model import Model
from streamtd.solvers.fits import CERTIFIED
from streamtd.system.memory import format_size
from streamtd.system.timing import PHASES


def model_facts(model: Model) -> Iterator[tuple[str, str]]:
    """Labels and values: the problem, the support, the certificate and the cost."""
    yield "transitions", f"{model.transitions:,}"
    extras = f", trace {model.trace:g}" * bool(model.trace) + ", refitted" * model.refit
    extras += ", shared features" * model.shared
    yield "method", f"{model.method}, gamma {model.gamma:g}{extras}"
    share = f" ({model.beta / model.beta_max:.3g} of beta_max)" if model.beta_max else ""
    yield "beta", f"{model.beta:.4g}{share}"
    if model.l2:
        yield "l2", f"{model.l2:.4g}"
    size = model.dictionary.size * len(model.intercepts)
    yield "support", f"{len(model.support):,} of {size:,} features"
    yield "violation", f"{model.violation:.1e} (certified: at most {CERTIFIED:g})"
    if model.greedy_violation is not None:
        answer = "yes" if model.converged else "no"
        yield "converged", f"{answer} (greedy violation {model.greedy_violation:.1e})"
    yield "passes", f"{model.passes:,}"
    if "seconds" in model.profile:
        yield "time", f"{model.profile['seconds']:.2f} s"


def cost_facts(costs: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """The breakdown of a model's `profile`, with `peak_bytes` added."""
    seconds = {phase: costs[phase] for phase in PHASES}
    seconds["other"] = max(costs["seconds"] - sum(seconds.values()), 0.0)
    for phase, spent in seconds.items():
        yield f"  {phase}", f"{spent:.3f} s ({spent / costs['seconds']:.0%})"
    yield "bytes read", format_size(costs["bytes_read"])
    yield "peak memory", format_size(costs["peak_bytes"])

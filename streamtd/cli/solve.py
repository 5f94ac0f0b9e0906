"""`streamtd solve` and `streamtd control`."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamtd.cli.checkpoints import default_checkpoint, resumable, usable_checkpoint
from streamtd.cli.options import Options, numbers, with_options
from streamtd.cli.reading import with_read_options
from streamtd.cli.summary import show_model
from streamtd.cli.terminal import JsonFlag, progress_bar, status_line
from streamtd.errors import DataError
from streamtd.system.optional import import_extra

if TYPE_CHECKING:
    from streamtd.model import Model

Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="A store, its shards, or raw log files.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="MODEL", help="The model to write.")
]

_PROBLEM: Options = {
    "features": (str, "SPEC", "The dictionary, such as rbf:2,4,8. Default: chosen from the data."),
    "gamma": (float, "NUMBER", "The discount, from 0 to 1."),
    "beta": (float, "NUMBER", "The L1 penalty, per sample. Default: chosen from the data."),
    "beta_ratio": (float, "NUMBER", "The penalty as a share of the least that zeroes all weights."),
    "max_active": (int, "N", "The most non-zero weights."),
    "l2": (float, "NUMBER", "The ridge, per sample. Default: added as needed."),
    "trace": (float, "NUMBER", "The decay of eligibility traces, from 0 (the default) to 1."),
    "intercept": (bool, "", "Add an unpenalised constant. Default: on."),
    "standardize": (bool, "", "Scale the features. Default: on; in control, stored columns only."),
    "refit": (bool, "", "Refit the selected features with no L1 penalty. Default: off."),
    "warm_start": (Path, "MODEL", "Start from this model's weights."),
}
_RUNNING: Options = {  # none of these changes the weights
    "diagnostics": (bool, "", "Estimate the start value, and map the log's coverage. Default: on."),
    "memory": (str, "SIZE", "The budget for buffers. Default: 128MB."),
    "threads": (int, "N", "Default: one a core."),
    "scheduler": (str, "ADDRESS", "Run the passes on this Dask cluster."),
    "checkpoint": (Path, "PATH", "Where progress is saved. Default: beside the model, or here."),
    "resume": (bool, "", "Go on from the checkpoint of a solve that was stopped."),
    "profile": (bool, "", "Show where the time and the memory went."),
}
_SOLVE: Options = {
    "method": (str, "lctd|lars|lstd|omp", "Default: lctd."),
    "target": (str, "v|q", "State values (the default), or action values."),
    "policy": (Path, "MODEL", "Evaluate this model's greedy policy, and not the log's."),
}
_CONTROL: Options = {
    "method": (str, "lcmpi|lspi|larq", "Default: lcmpi."),
    "solver": (str, "lctd|lars|lstd|omp", "How lspi evaluates a policy. Default: lctd."),
    "betas": (str, "NUMBERS", "The grid of penalties, separated by commas."),
    "max_iterations": (int, "N", "The most policies at each penalty."),
    "shared": (
        bool,
        "",
        "Let actions share features. Default: if states are continuous and no penalty is set.",
    ),
    "env": (str, "NAME", "Choose the penalty by rollouts in this environment."),
}
_SECONDS_TO_CONNECT = 10


def _command(name: str, own: Options, text: str) -> Callable[..., None]:
    @with_read_options
    @with_options("running", _RUNNING)
    @with_options("problem", {**_PROBLEM, **own}, required=["gamma"])
    def command(
        sources: Data,
        output: Output = None,
        as_json: JsonFlag = False,
        *,
        problem: dict[str, Any],
        running: dict[str, Any],
        reading: dict[str, Any],
    ) -> None:
        profile = running.pop("profile", False)
        model = _learn(name, sources, output, problem, running, reading)
        if output is not None:
            model.save(output)
        show_model(model, output, as_json, chosen="features" not in problem, profile=profile)

    command.__name__, command.__doc__ = name, text
    return command


solve = _command("solve", _SOLVE, "Learn a sparse value function from a log.")
control = _command("control", _CONTROL, "Learn a better policy from a log.")


def _learn(
    name: str,
    sources: list[str],
    output: Path | None,
    problem: dict[str, Any],
    running: dict[str, Any],
    reading: dict[str, Any],
) -> "Model":
    """Check all that can be checked, as reading raw logs may take long, and then solve."""
    import streamtd
    from streamtd.formats import find_logs
    from streamtd.ingestion import as_stores

    logs, address = list(find_logs(sources)), running.pop("scheduler", None)
    models = {key: problem[key] for key in ("policy", "warm_start") if key in problem}
    given = running.pop("checkpoint", None)
    if output is not None:
        _require_safe_output(output, [*logs, *models.values()], given)
    default = default_checkpoint(output, (name, logs, problem, reading))
    checkpoint = usable_checkpoint(given, default, running.pop("resume", False))
    keywords = {"diagnostics": True, "checkpoint": checkpoint, **problem, **running}
    keywords |= {key: streamtd.load_model(path) for key, path in models.items()}
    if "betas" in keywords:
        keywords["betas"] = numbers("--betas", keywords["betas"])
    _check_settings(keywords)
    with resumable(checkpoint), ExitStack() as stack:
        if address is not None:
            keywords["executor"] = stack.enter_context(_cluster(address, logs))
        with progress_bar("Reading") as progress:
            stores = stack.enter_context(as_stores(sources, progress=progress, **reading))
        with status_line("Solving") as status:
            return getattr(streamtd, name)(stores, progress=status, **keywords)


def _require_safe_output(output: Path, inputs: list[Path], checkpoint: Path | None) -> None:
    from streamtd.system.container import refuse_foreign
    from streamtd.system.outputs import require_writable

    require_writable(output, inputs)
    refuse_foreign(output, "model")
    if checkpoint is not None and os.path.realpath(checkpoint) == os.path.realpath(output):
        raise ValueError(f"{output} is both the model and the checkpoint; give each its own name")


def _check_settings(keywords: dict[str, Any]) -> None:
    from streamtd.features.resolving import as_dictionary
    from streamtd.settings import Settings

    Settings(**{key: keywords[key] for key in keywords.keys() & Settings.__annotations__})
    if "features" in keywords:
        as_dictionary(keywords["features"])


@contextmanager
def _cluster(address: str, logs: list[Path]) -> Iterator[Any]:
    from streamtd.system.container import kind_of

    if raw := [log for log in logs if kind_of(log) is None]:
        raise DataError(
            f"{raw[0]} is a raw log, and a cluster's workers read only stores; write one to a "
            "shared file system with `streamtd ingest`, and give that"
        )
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"cannot reach a Dask scheduler at {address} ({error}); check the address, and that "
            "`dask scheduler` is running there"
        ) from error
    with client:
        yield client

"""What a finished model is given beside its weights: its estimate, and where its log has data."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from streamtd.diagnostics.coverage import COVERAGE_COLUMNS, coverage
from streamtd.diagnostics.start_value import start_value
from streamtd.learning.session import Session
from streamtd.model import Model
from streamtd.solvers.fits import Fit

Result = TypeVar("Result")


def diagnosed(session: Session, model: Model, fit: Fit) -> Model:
    """The model of this fit with its estimate and coverage, if the settings ask for them."""
    settings = session.settings
    chosen = settings.beta is None and settings.beta_ratio is None and session.method != "lstd"
    if not (chosen if settings.diagnostics is None else settings.diagnostics):
        return model
    text = _optional(session, "estimate", partial(_estimate, session, model, fit))
    arrays = _optional(session, "coverage table", partial(coverage, session.runner, model))
    model = replace(
        model,
        estimate=json.loads(text) if text else None,
        tables=model.tables | ({"coverage": dict(zip(COVERAGE_COLUMNS, arrays))} if arrays else {}),
        notes=list(dict.fromkeys([*model.notes, *session.notes])),
        profile=session.model(fit).profile,
    )
    return model if model.path is None else model.path.attached_to(model)


def evaluated_policy(model: Model) -> str:
    """The policy whose values the model holds: "logged", "given" or its own "greedy" one."""
    if model.greedy_violation is not None:
        return "greedy"
    return "given" if model.off_policy else "logged"


def _optional(session: Session, name: str, step: Callable[[], Result]) -> Result | None:
    """The step's result, or None and a note. No fault here is worth losing a finished solve for."""

    def guarded() -> tuple[Result | None, str]:
        try:
            return step(), ""
        except Exception as error:  # a user's dictionary or policy may raise anything on new states
            return None, str(error) or type(error).__name__

    result, failure = session.journal.remember(guarded)
    if failure:
        session.note(f"the model has no {name}: {failure}")
    return result


def _estimate(session: Session, model: Model, fit: Fit) -> str:
    """The estimate as JSON, which a checkpoint can hold."""
    problem, policy = session.problem, evaluated_policy(model)
    if policy == "greedy":
        problem = problem.under(problem.greedy(fit.features, fit.weights, fit.intercept))
    return json.dumps(start_value(problem, fit) | {"policy": policy})

"""What a finished model is given beside its weights: its estimate, and where its log has data."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from streamtd.coverage import COVERAGE_COLUMNS, coverage
from streamtd.errors import StreamTDError
from streamtd.model import Model
from streamtd.session import Session
from streamtd.solvers.fits import Fit
from streamtd.start_value import start_value


def diagnosed(session: Session, model: Model, fit: Fit) -> Model:
    """The model of this fit with its estimate and coverage, if the settings ask for them."""
    settings = session.settings
    chosen = settings.beta is None and settings.beta_ratio is None and session.method != "lstd"
    if not (chosen if settings.diagnostics is None else settings.diagnostics):
        return model
    text, failure = session.journal.remember(partial(_estimate, session, model, fit))
    if failure:
        session.note(f"there is no estimate of the start states' value: {failure}")
    arrays = session.journal.remember(partial(coverage, session.runner, model))
    model = replace(
        model,
        estimate=json.loads(text),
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


def _estimate(session: Session, model: Model, fit: Fit) -> tuple[str, str]:
    """The estimate as JSON, which a checkpoint can hold, and what prevented it, if anything."""
    problem, policy = session.problem, evaluated_policy(model)
    if policy == "greedy":
        problem = problem.under(problem.greedy(fit.features, fit.weights, fit.intercept))
    try:
        return json.dumps(start_value(problem, fit) | {"policy": policy}), ""
    except (StreamTDError, np.linalg.LinAlgError, MemoryError) as error:
        return "null", str(error)

"""Judging a finished model on a log that it has not seen."""

import os
from typing import Any

import numpy as np

from streamtd.diagnostics.attaching import evaluated_policy
from streamtd.diagnostics.coverage import COVERAGE_COLUMNS, action_support, coverage, share_outside
from streamtd.diagnostics.start_value import start_value
from streamtd.errors import DataError
from streamtd.learning.evaluation import require_same_columns, target_policy
from streamtd.learning.session import Session, action_labels, open_session
from streamtd.model import Model, load_model
from streamtd.passes.policies import action_codes
from streamtd.passes.problem import NONE
from streamtd.settings import Settings
from streamtd.solvers.fits import Fit
from streamtd.store.log import Data, Log
from streamtd.system.container import FilePath


def evaluate(
    model: Model | FilePath,
    data: Data,
    *,
    policy: Any = None,
    memory: int | str = Settings.memory,
    threads: int | None = None,
    executor: Any = None,
) -> dict[str, Any]:
    """The model's `estimate` and `coverage` on this log, and how well the log suits the model.

    A model from `control` is judged by its greedy policy, and one that was solved for a `policy`
    needs that again. See docs/estimates.md for each entry.
    """
    model, log = _loaded(model), Log(data)
    if not isinstance(model, Model):
        raise ValueError(f"model is a {type(model).__name__}; give a Model or its path")
    whose = evaluated_policy(model)
    if whose == "given" and policy is None:
        raise ValueError("the model holds the values of a given policy; give that policy again")
    if whose != "given" and policy is not None:
        raise ValueError(f"the model holds the values of the {whose} policy; leave policy out")
    require_same_columns(model, log)
    followed = None
    if model.actions is not None:
        followed = target_policy(model if whose == "greedy" else _loaded(policy), log)
    settings = Settings(
        gamma=model.gamma,
        trace=model.trace,
        beta=model.beta,
        intercept=bool(model.intercepts.any()),
        memory=memory,
        threads=threads,
        executor=executor,
    )
    with open_session(
        log, model.dictionary, settings, model.method, followed, {}, model.shared
    ) as session:
        estimate = start_value(session.problem, _fit_of(model, session)) | {"policy": whose}
        table = dict(zip(COVERAGE_COLUMNS, coverage(session.runner, model)))
        agreement, barely_supported = action_support(session.runner, model, table.get("columns"))
        return {
            "transitions": len(log),
            "estimate": estimate,
            "outside_box": share_outside(session.runner, model),
            "agreement": agreement,
            "barely_supported": barely_supported,
            "coverage": table or None,
            "notes": session.notes,
        }


def _loaded(model: Any) -> Any:
    return load_model(model) if isinstance(model, str | os.PathLike) else model


def _fit_of(model: Model, session: Session) -> Fit:
    """The model in the units and the action numbers of this log's problem."""
    codes = np.zeros(1, np.int64)
    if model.actions is not None:
        labels = action_labels(session.log)
        codes = action_codes(model.actions, labels)
        new = np.setdiff1d(np.arange(len(labels)), codes)
        if len(new) and evaluated_policy(model) == "logged":
            raise DataError(
                f"the log takes the action {labels[new[0]].item()!r}, which the model has no "
                f"values for; give a log of the actions {model.actions.tolist()}"
            )
    action, column = np.divmod(model.support, model.dictionary.size)
    logged = codes[action] >= 0
    features = (codes[action] * model.dictionary.size + column)[logged]
    weights = model.coefficients[logged]
    intercept = session.shift_effect(features, weights[None])[0].astype(float)
    intercept[codes[codes >= 0]] += model.intercepts[codes >= 0]
    return Fit(features, weights, intercept, model.beta, model.l2, np.inf, 0, NONE, np.zeros(0))

"""Policy evaluation: `solve` and `lars_path`."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamtd.errors import DataError
from streamtd.model import Model, load_model
from streamtd.passes.policies import (
    FunctionPolicy,
    GreedyPolicy,
    LoggedPolicy,
    Policy,
    action_codes,
)
from streamtd.path import Path
from streamtd.session import Session, action_labels, open_session
from streamtd.settings import Settings, require_choice
from streamtd.solvers.fits import Stuck
from streamtd.solvers.lstd import refit
from streamtd.solvers.methods import METHODS, fixed_point, with_ridge
from streamtd.solvers.working_set import WorkingSet
from streamtd.store.log import Data, Log

_LADDER = 0.01 / 4.0 ** np.arange(6, -1, -1)  # ridges, in the largest mean square of a feature


def solve(
    data: Data,
    features: Any = None,
    *,
    gamma: float,
    method: str = "lctd",
    target: str | None = None,
    policy: Any = None,
    **keywords: Any,
) -> Model:
    """A certified sparse value function of the logged policy, or the Q-function of `policy`.

    `data` is a store, its path, a list or glob of stores, or one dict of arrays. `features` is a
    spec such as "rbf:2,4,8" or a dictionary; without it, one is chosen. `method` is "lctd", "lars",
    "lstd" or "omp", and `target` "v" or "q". Without `beta` or `beta_ratio`, beta is chosen from
    the data. The other keywords are those of `streamtd.settings.Settings`.
    """
    settings = Settings(gamma=gamma, **keywords)
    require_choice("method", method, METHODS)
    target = target or ("v" if policy is None else "q")
    require_choice("target", target, ("v", "q"))
    if target == "v" and policy is not None:
        raise ValueError("a policy other than the log's needs a Q-function; use target='q'")
    require_dense_lstd(method, settings)
    if isinstance(policy, str | os.PathLike):
        policy = load_model(policy)
    log = Log(data)
    evaluated = None if target == "v" else _policy(policy, log)
    with open_session(
        log, features, settings, method, evaluated, {"target": target, "policy": policy}
    ) as session:
        session.calibrate("none" if settings.standardize is False else "all")
        beta = 0.0 if method == "lstd" else settings.target_beta(session.problem.beta_max)
        if beta is None:
            from streamtd.selection import solve_choosing_beta

            return solve_choosing_beta(session)
        return _solve_at(session, beta)


def lars_path(data: Data, features: Any = None, *, gamma: float, **keywords: Any) -> Path:
    """The exact LARS-TD path from `beta_max` down. The arguments are those of `solve`.

    With `max_active` alone, the path runs until that many features are active.
    """
    if keywords.get("max_active") is not None and keywords.get("beta_ratio") is None:
        keywords["beta"] = keywords.get("beta") or 0.0
    path = solve(data, features, gamma=gamma, method="lars", **keywords).path
    assert path is not None
    return path


def require_dense_lstd(method: str, settings: Settings) -> None:
    """Refuse the settings of sparsity for the one method that has none."""
    if method == "lstd" and (
        settings.beta or settings.beta_ratio or settings.max_active is not None
    ):
        raise ValueError(
            "LSTD has no L1 penalty; leave out beta, beta_ratio and max_active, and use l2"
        )


def ridge_ladder(session: Session) -> Iterable[float]:
    """The ridges to try when there is no fixed point without one. A given `l2` is kept to."""
    return [] if session.settings.l2 is not None else _LADDER * session.problem.diagonal().max()


def _solve_at(session: Session, beta: float) -> Model:
    settings, method = session.settings, session.method
    l2, start = settings.l2 or 0.0, session.start()
    if beta >= session.problem.beta_max:
        path = session.path_of_knots([], l2) if method == "lars" else None
        return session.model(session.origin._replace(beta=beta, l2=l2), path, refit=settings.refit)
    working = WorkingSet(session.problem, session.journal)

    def attempt(ridge: float) -> Model:
        fit, trail = fixed_point(method, working, beta, ridge, start, settings.max_active)
        if settings.refit and method in ("lctd", "lars"):
            fit = refit(working, fit.features, fit.beta, ridge)._replace(steps=fit.steps)
        if ridge != l2:
            session.note(f"no fixed point was found without a ridge, so l2 = {ridge:.3g} was added")
        if fit.beta > beta:
            session.note(f"stopped at beta = {fit.beta:.3g}, to keep to max_active")
        path = session.path_of_knots(trail, ridge) if method == "lars" else None
        return session.model(fit, path, refit=settings.refit)

    try:
        return with_ridge(attempt, l2, lambda: ridge_ladder(session))
    except Stuck as stuck:
        raise session.failure(stuck, beta) from None


def _policy(policy: Any, log: Log) -> Policy:
    labels = action_labels(log)
    if policy is None:
        return LoggedPolicy()
    if not isinstance(policy, Model):
        if not callable(policy):
            raise ValueError("policy must be a model, its path, or a function of the states")
        return FunctionPolicy(policy)
    if policy.actions is None:
        raise ValueError("the policy model has state values only; give one from control")
    require_same_columns(policy, log)
    codes = action_codes(policy.actions, labels)
    if (codes < 0).any():
        raise DataError(
            f"the policy has the action {policy.actions[codes < 0][0].item()!r}, which this log never "
            f"takes, so its value is unknown; give a policy over the actions {labels.tolist()}"
        )
    return GreedyPolicy(policy.values, codes)


def require_same_columns(model: Model, log: Log) -> None:
    """Refuse a log whose state columns are not those that the model was learnt on."""
    names = [list(columns) for columns in (model.columns, log.space.names) if columns is not None]
    if model.state_dim != log.space.dim or (len(names) == 2 and names[0] != names[1]):
        theirs, ours = (
            (", ".join(n[:8]) for n in names)
            if len(names) == 2
            else (model.state_dim, log.space.dim)
        )
        raise DataError(
            f"the model takes the state columns {theirs}, but the log has {ours}; ingest the log "
            "with the model's columns, in its order (--state)"
        )

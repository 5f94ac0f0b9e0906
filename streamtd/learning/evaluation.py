"""Policy evaluation: `solve` and `lars_path`."""

import os
from typing import Any

from streamtd.errors import DataError
from streamtd.learning.one_beta import solve_at
from streamtd.learning.selection import solve_choosing_beta
from streamtd.learning.session import action_labels, open_session
from streamtd.model import Model, load_model
from streamtd.passes.policies import (
    FunctionPolicy,
    GreedyPolicy,
    LoggedPolicy,
    Policy,
    action_codes,
)
from streamtd.path import Path
from streamtd.settings import Settings, require_choice
from streamtd.solvers.methods import METHODS
from streamtd.store.log import Data, Log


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
    evaluated = None if target == "v" else target_policy(policy, log)
    with open_session(
        log, features, settings, method, evaluated, {"target": target, "policy": policy}
    ) as session:
        session.calibrate("none" if settings.standardize is False else "all")
        beta = 0.0 if method == "lstd" else settings.target_beta(session.problem.beta_max)
        if beta is None:
            return solve_choosing_beta(session)
        return solve_at(session, beta, settings.l2 or 0.0)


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


def target_policy(policy: Any, log: Log) -> Policy:
    """A model's greedy policy, a function's, or with None the log's own."""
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
            f"the policy has the action {policy.actions[codes < 0][0].item()!r}, which this log "
            f"never takes, so its value is unknown; give a log that takes it, or a policy over the "
            f"actions {labels.tolist()}"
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

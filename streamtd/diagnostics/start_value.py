"""The mean value at a log's start states, with an interval. See docs/estimates.md."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from streamtd.errors import DataError
from streamtd.passes.problem import Problem
from streamtd.passes.sharing import compacted
from streamtd.passes.starts import Influence, Returns, StartFeatures
from streamtd.passes.td import Folds
from streamtd.solvers.fits import Fit
from streamtd.solvers.systems import solve_any

LEVEL = 0.95
_GROUPS = 256  # episodes are summed into at most this many, so that memory is bounded
_FEWEST_EPISODES = 20  # with fewer, the weights' uncertainty comes from runs of rows
_RUNS = 32
_MOST_UNSEEN = 0.01  # of the discount's weight, beyond the ends of episodes that are cut short


def start_value(problem: Problem, fit: Fit) -> dict[str, Any]:
    """The fit's own mean value at the starts, and that of LSTD on its support, with an interval."""
    if problem.td.shared:
        sizes = problem.dictionary.size, problem.td.actions
        support, independent = compacted(fit.features, fit.weights, *sizes)
        fit = fit._replace(features=support, weights=independent)
    log, features = problem.runner.log, fit.features
    at_start, constants = _start_features(problem, features)
    block = problem.extend(None, features)
    matrix, lift = block.matrix[0], block.lift[0]
    weights = fit.weights + solve_any(matrix, block.b[0] - matrix @ fit.weights)
    intercept = block.base[0] - lift @ weights
    value = float(at_start @ weights + constants @ intercept)
    own = float(at_start @ fit.weights + constants @ fit.intercept)
    # With Aᵀa = the mean start features, a row moves the value by (φ·a)·δ/m.
    a = solve_any(matrix.T, at_start - constants @ lift)
    a_constants = (constants - a @ block.coupling[0]) @ block.inverse[0]
    functions = problem.values(features, np.array([weights, a]), np.array([intercept, a_constants]))
    episodes = log.summary["episodes"]
    by_episode = episodes >= _FEWEST_EPISODES
    groups = Folds(_GROUPS if by_episode else _RUNS, by_episode, len(log))
    sums = problem.runner.run(Influence(problem.td, functions, groups, _copied_columns(problem)))
    of_weights = sums["errors"] / problem.masses().sum()
    of_starts = (sums["values"] - value * sums["starts"]) / sums["starts"].sum()
    if by_episode:
        margin = _margin(of_weights + of_starts, min(episodes, _GROUPS))
    else:
        margin = np.hypot(_margin(of_weights, min(len(log), _RUNS)), _margin(of_starts, episodes))
    if not by_episode or problem.td.off_policy:
        # Errors in the support do not average out over a few states, and another policy can
        # magnify them without bound. The correction gauges them.
        margin += abs(value - own)
    if not np.isfinite(value + margin):
        raise DataError("the values overflow on these states; rescale the state columns")
    return _interval(value, margin if len(log) > len(features) + len(intercept) else None) | {
        "level": LEVEL,
        "episodes": episodes,
        "model_value": own,
        "mean_return": _mean_return(problem, value),
    }


def _start_features(problem: Problem, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means at the start states of the scaled features, and of the intercepts' features."""
    actions, columns = np.divmod(features, problem.dictionary.size)
    distinct, places = np.unique(columns, return_inverse=True)
    job = StartFeatures(problem.td, problem.dictionary, distinct, _copied_columns(problem))
    sums = problem.runner.run(job)
    if not (total := sums["constants"].sum()):
        raise DataError("every episode's first row has no weight; give some of them a weight")
    scaled = problem.of_all_features(sums["features"])[actions, places] / problem.scale(features)
    return scaled / total, sums["constants"] / total


def _copied_columns(problem: Problem) -> int:
    """The columns that gathering the start states copies, for each row of the log on average."""
    log = problem.runner.log
    return 0 if log.space.sparse else log.space.dim * log.summary["episodes"] // len(log)


def _margin(pulls: np.ndarray, groups: int) -> float:
    """Half of Student's interval, from the pulls of independent groups, which sum to zero."""
    if groups < 2:
        return 0.0
    return _student(groups) * float(np.sqrt(pulls @ pulls * groups / (groups - 1)))


def _student(count: int) -> float:
    return float(stdtrit(count - 1, (1 + LEVEL) / 2))


def _interval(value: float, margin: float | None) -> dict[str, Any]:
    if margin is None:
        return {"value": value, "low": None, "high": None}
    return {"value": value, "low": value - float(margin), "high": value + float(margin)}


def _mean_return(problem: Problem, near: float) -> dict[str, Any] | None:
    """Of all episodes or of none: those that terminate are no fair sample of the rest."""
    if "sample_weights" in problem.runner.log.keys:
        return None
    sums = problem.runner.run(Returns(problem.td, near))
    count = int(sums["episodes"])
    if sums["unseen"] > _MOST_UNSEEN * count:
        return None
    mean = float(sums["returns"]) / count
    spread = max(float(sums["squares"]) / count - mean**2, 0.0)
    margin = _student(count) * np.sqrt(spread / (count - 1)) if count > 1 else None
    return _interval(near + mean, margin) | {"episodes": count}

"""One call of `solve` or `control`: setting its problem up, and turning fits into models."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from streamtd.checkpoint import Journal, journalling
from streamtd.errors import DataError, NoFixedPointError
from streamtd.features import Dictionary, resolve
from streamtd.learning.fingerprints import fingerprints
from streamtd.model import Model
from streamtd.passes.policies import Policy
from streamtd.passes.problem import NONE, Problem, Scaling
from streamtd.passes.runner import Runner, running
from streamtd.passes.td import TD, Folds
from streamtd.path import Path
from streamtd.settings import Progress, Settings
from streamtd.solvers.fits import CERTIFIED, Fit, Stretch, Stuck, support_of
from streamtd.solvers.working_set import origin
from streamtd.space import MOST_ACTIONS
from streamtd.store.log import Log
from streamtd.system.memory import parse_size
from streamtd.system.timing import PHASES


class Session:
    """The problem of one call. `calibrate` sets its units and its `origin`, the fit at w = 0."""

    origin: Fit

    def __init__(
        self,
        runner: Runner,
        journal: Journal,
        dictionary: Dictionary,
        td: TD,
        settings: Settings,
        method: str,
    ) -> None:
        self._started = perf_counter()
        self.runner, self.log, self.journal = runner, runner.log, journal
        self.dictionary, self.settings, self.method = dictionary, settings, method
        self.notes: list[str] = []
        self.tables: dict[str, dict[str, np.ndarray]] = {}  # kept by the model, for its report
        if settings.progress:
            tell = settings.progress if callable(settings.progress) else _print_progress
            runner.on_check = lambda *state: tell(Progress(runner.full_passes, *state))
        if journal.resumed:
            self.note(f"resumed after {journal.resumed} steps of the checkpoint {journal.path}")
        self.problem = Problem(runner, dictionary, td, settings.intercept)
        if self.problem.dropped:
            self.note(f"dropped {self.problem.dropped:,} rows that have no logged next action")

    def calibrate(self, scaling: Scaling) -> None:
        self.origin = origin(self.problem, self.problem.calibrate(scaling))
        if not self.problem.beta_max:
            fitted = "the intercept alone" if self.settings.intercept else "zero"
            self.note(f"no feature is correlated with the TD error, so the answer is {fitted}")

    def note(self, text: str) -> None:
        """Tell the user now, and keep it with the model."""
        if text not in self.notes:
            self.notes.append(text)
            logging.getLogger("streamtd").warning(text)

    def start(self) -> Fit:
        """The warm start in this problem's units, or else the origin."""
        model, problem = self.settings.warm_start, self.problem
        if model is None:
            return self.origin
        labels = [None if a is None else a.tolist() for a in (model.actions, problem.td.labels)]
        if model.dictionary.size != self.dictionary.size or labels[0] != labels[1]:
            raise ValueError(
                "warm_start has other features or actions; give a model of this problem"
            )
        moved = self.shift_effect(model.support, model.coefficients[None])[0]
        return self.origin._replace(
            features=model.support,
            weights=model.coefficients * problem.scale(model.support),
            intercept=model.intercepts + moved,
        )

    def model(self, fit: Fit, path: Path | None = None, **facts: Any) -> Model:
        """The fit in the features' own units. This is the one gate through which results leave."""
        if not fit.violation <= CERTIFIED:
            raise self.failure(
                Stuck("round-off in float64 defeats the certificate", fit.l2), fit.beta
            )
        support, weights, intercepts = self._raw(
            fit.features, fit.weights[None], fit.intercept[None]
        )
        labels, clock = self.problem.td.labels, self.runner.clock
        seconds = {phase: clock.seconds[phase] for phase in PHASES}
        model = Model(
            dictionary=self.dictionary,
            support=support,
            coefficients=weights[0],
            intercepts=intercepts[0],
            actions=None if labels is None else labels[self._seen],
            columns=self.log.space.names,
            state_dim=self.log.space.dim,
            method=self.method,
            gamma=float(self.settings.gamma),
            trace=float(self.settings.trace),
            shared=self.problem.td.shared,
            beta=float(fit.beta),
            beta_max=self.problem.beta_max,
            l2=float(fit.l2),
            violation=float(fit.violation),
            passes=self.runner.full_passes,
            steps=int(fit.steps),
            transitions=len(self.log),
            dropped=self.problem.dropped,
            notes=list(self.notes),
            profile={
                "seconds": perf_counter() - self._started,
                **seconds,
                "bytes_read": clock.bytes_read,
            },
            tables=dict(self.tables),
        )
        model = replace(model, **facts)
        return model if path is None else path.attached_to(model)

    def path_of_knots(self, trail: Sequence[Stretch], l2: float) -> Path:
        """The exact path from `beta_max`."""
        rows = [
            (stretch.features, weights, intercept)
            for stretch in trail
            for weights, intercept in zip(stretch.weights, stretch.intercepts)
        ]
        if not rows:
            return self.path_of_fits([self.origin._replace(l2=l2)], continuous=True)
        betas, violations, changed = (
            np.concatenate([getattr(stretch, name) for stretch in trail])
            for name in ("betas", "violations", "changed")
        )
        betas[0] = self.problem.beta_max  # the block's own differs by round-off
        steps = np.cumsum(changed >= 0)
        return self._path(rows, True, betas, l2 + 0 * betas, violations, np.nan * betas, steps)

    def path_of_fits(
        self, fits: Sequence[Fit], greedy: Sequence[float] | None = None, continuous: bool = False
    ) -> Path:
        """A path through certified fits. `greedy` holds their greedy violations, in control."""
        betas, l2, violations, steps = (
            np.array([getattr(fit, name) for fit in fits])
            for name in ("beta", "l2", "violation", "steps")
        )
        greedy_violations = np.nan * betas if greedy is None else np.array(greedy)
        rows = [fit[:3] for fit in fits]
        return self._path(rows, continuous, betas, l2, violations, greedy_violations, steps)

    def failure(self, stuck: Stuck, beta: float, path: Path | None = None) -> NoFixedPointError:
        """The error for a solve that found no fixed point, with the certified part of the path."""
        path = self.path_of_knots(stuck.trail, stuck.l2) if path is None else path
        ridge = (
            "a larger l2"
            if self.settings.l2 is None
            else "a larger l2, or none to let streamtd choose"
        )
        return NoFixedPointError(
            f"no fixed point found at beta = {beta:.6g}: {stuck}. The smallest beta reached is "
            f"{path.betas.min():.6g}; try a larger beta, {ridge}, a smaller gamma, or a log "
            "closer to on-policy",
            path,
        )

    @property
    def _seen(self) -> np.ndarray:
        return self.problem.masses()[0] > 0

    def shift_effect(self, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What shifting the features adds to each action's intercept, for (l, p) raw weights."""
        actions, shift = self.problem.td.actions, self.problem.shift
        if shift is None:
            return np.zeros((len(weights), actions))
        action, column = np.divmod(features, self.dictionary.size)
        return weights * shift[column] @ (action[:, None] == np.arange(actions))

    def _raw(
        self, features: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Undo the scales, sharing and shift, and leave out actions that no row was learnt from."""
        (features, weights), seen = self.problem.raw(features, weights), self._seen
        intercepts = intercepts - self.shift_effect(features, weights)
        action, column = np.divmod(features, self.dictionary.size)
        support = (np.cumsum(seen) - 1)[action] * self.dictionary.size + column
        return support[seen[action]], weights[:, seen[action]], intercepts[:, seen]

    def _path(
        self, rows: Sequence[tuple], continuous: bool, betas: np.ndarray, *rest: np.ndarray
    ) -> Path:
        raw = []
        for features, weights, intercept in rows:
            support, non_zero = support_of(features, weights)
            raw.append(self._raw(support, non_zero[None], intercept[None]))
        supports, weights, intercepts = zip(*raw)
        indptr = np.cumsum([0, *map(len, supports)])
        data, indices = np.concatenate(weights, axis=1)[0], np.concatenate([NONE, *supports])
        template = self.model(self.origin)
        return Path(
            template, continuous, betas, data, indices, indptr, np.concatenate(intercepts), *rest
        )


@contextmanager
def open_session(
    log: Log,
    features: Any,
    settings: Settings,
    method: str,
    policy: Policy | None,
    more: dict[str, Any],
    shared: bool = False,
) -> Iterator[Session]:
    """A session for a Q-function under `policy`, or for V. `more` tells checkpoints apart."""
    labels = None if policy is None else action_labels(log)
    choosing = settings.beta is None and settings.beta_ratio is None
    td = TD(
        float(settings.gamma),
        float(settings.trace),
        labels,
        policy,
        Folds.of(log) if choosing else None,
        shared and labels is not None and len(labels) > 1,
    )
    dictionary = resolve(features, log.space, td.actions)

    more = more | {"method": method, "shared": td.shared}
    identity = partial(fingerprints, log, dictionary, settings, more)
    with (
        running(log, parse_size(settings.memory), settings.threads, settings.executor) as runner,
        journalling(settings.checkpoint, identity) as journal,
    ):
        yield Session(runner, journal, dictionary, td, settings, method)


def action_labels(log: Log) -> np.ndarray:
    """The log's discrete actions, which a Q-function needs."""
    if log.actions is None:
        cause = f"has continuous actions (or more than {MOST_ACTIONS:,} distinct ones)"
        raise DataError(
            f"a Q-function needs discrete actions, and this log "
            f"{cause if 'actions' in log.keys else 'has no actions'}; evaluate its state values "
            'with solve and target="v"'
        )
    return log.actions


def _print_progress(progress: Progress) -> None:
    print(progress, file=sys.stderr)

"""A sparse linear value function or Q-function, with its certificate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from streamtd.errors import DataError
from streamtd.features import Dictionary, Identity, restore
from streamtd.features.base import as_states
from streamtd.linear import LinearValues, greedy
from streamtd.path import Path
from streamtd.store.checking import checked_states
from streamtd.system.container import FilePath, creating, opening, refuse_foreign, seal, unseal
from streamtd.system.parallel import map_rows

_TILE_BYTES = 2**25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """See docs/reference.md for each attribute. Feature `a·k + j` is feature j under action a."""

    dictionary: Dictionary
    support: np.ndarray
    coefficients: np.ndarray  # the weights on the support, in the features' own units
    intercepts: np.ndarray  # one an action
    actions: np.ndarray | None  # the log's labels; None for a state-value function
    columns: Sequence[str] | None
    state_dim: int
    method: str
    gamma: float
    trace: float
    beta: float
    beta_max: float
    l2: float
    violation: float
    greedy_violation: float | None = None
    converged: bool = True
    refit: bool = False
    shared: bool = False  # what the actions' weights have in common was penalised once
    off_policy: bool = False  # the Q-function of a policy that was given to `solve`
    passes: int = 0
    steps: int = 0
    transitions: int = 0
    dropped: int = 0
    notes: Sequence[str] = ()
    profile: dict[str, float] = field(default_factory=dict)
    estimate: dict[str, Any] | None = None
    tables: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    path: Path | None = None

    @property
    def weights(self) -> np.ndarray:
        """All weights, made dense: (k,), or (actions, k) for a Q-function."""
        dense = np.zeros((len(self.intercepts), self.dictionary.size))
        dense.flat[self.support] = self.coefficients
        return dense[0] if self.actions is None else dense

    @property
    def intercept(self) -> Any:
        """A number, or one an action for a Q-function."""
        return float(self.intercepts[0]) if self.actions is None else self.intercepts

    def feature_name(self, feature: int) -> str:
        """A readable name for an entry of `support`."""
        action, index = divmod(int(feature), self.dictionary.size)
        name = self.dictionary.name(index)
        return name if self.actions is None else f"{name} | action {self.actions[action]}"

    def largest(self, count: int | None = 10) -> list[tuple[str, float]]:
        """The names and values of the largest weights."""
        order = np.argsort(-np.abs(self.coefficients), kind="stable")[:count]
        return [(self.feature_name(self.support[i]), float(self.coefficients[i])) for i in order]

    def predict(self, states: Any) -> np.ndarray:
        """The (n,) values of (n, d) states, or their (n, actions) Q-values.

        A vector of d > 1 numbers is one state, and the result then lacks its first axis.
        """
        values, single = self._values_of(states)
        result = values[0] if self.actions is None else values.T
        return result[0] if single else result

    def act(self, states: Any, mask: Any = None) -> np.ndarray:
        """The greedy action at each state, as the log labels it.

        `mask` marks the allowed actions, in the order of `actions`: (actions,) or (n, actions).
        """
        if self.actions is None:
            raise ValueError(
                "this model has state values only; use control, or solve with target='q'"
            )
        values, single = self._values_of(states)
        if mask is not None:
            values = np.where(self._allowed(mask, values.shape[1]), values, -np.inf)
        chosen = self.actions[greedy(values)]
        return chosen[0] if single else chosen

    @cached_property
    def values(self) -> LinearValues:
        """The function itself, for states that are checked and laid out as a store has them."""
        return LinearValues(
            self.dictionary, self.support, self.coefficients[None], self.intercepts[None]
        )

    @cached_property
    def _narrowed(self) -> tuple[np.ndarray | None, LinearValues]:
        """For many stored columns: those in use, and the function of them alone."""
        if (
            not isinstance(self.dictionary, Identity)
            or self.state_dim < 256
            or not len(self.support)
        ):
            return None, self.values
        action, column = np.divmod(self.support, self.state_dim)
        used, position = np.unique(column, return_inverse=True)
        narrow = Identity.from_state({"dim": len(used), "names": None})
        support = action * len(used) + position
        return used, LinearValues(narrow, support, self.coefficients[None], self.intercepts[None])

    def _values_of(self, states: Any) -> tuple[np.ndarray, bool]:
        states = states.tocsr() if issparse(states) else np.asarray(states)
        single = states.ndim == 0 or (states.ndim == 1 and self.state_dim > 1)
        if states.ndim < 2:
            states = states.reshape((1, -1) if single else (-1, 1))
        if states.ndim != 2 or states.shape[1] != self.state_dim:
            raise DataError(
                f"the states have the shape {states.shape}, but the model takes {self.state_dim} "
                f"columns; give them as (n, {self.state_dim})"
            )
        used, function = self._narrowed

        def tile(start: int, stop: int) -> np.ndarray:
            rows = states[start:stop] if used is None else states[start:stop][:, used]
            return function(as_states(checked_states(rows, "states", start, used)))

        n = states.shape[0]
        values = (
            map_rows(tile, n, _TILE_BYTES // function.row_bytes + 1) if n else function.constant(0)
        )
        return values, single

    def _allowed(self, mask: Any, n: int) -> np.ndarray:
        allowed, count = np.asarray(mask), len(self.intercepts)
        if (
            allowed.shape not in ((count,), (1, count), (n, count))
            or (allowed != allowed.astype(bool)).any()
        ):
            raise ValueError(
                f"mask must hold true or false, in the shape ({count},) or ({n}, {count})"
            )
        allowed = allowed.reshape(-1, count).T != 0
        if not (some := allowed.any(axis=0)).all():
            raise ValueError(
                f"the mask allows no action at row {some.argmin()}; allow at least one"
            )
        return allowed

    def save(self, path: FilePath) -> None:
        """Write the model to HDF5, atomically. It replaces an older model, but no other file."""
        facts = {name: getattr(self, name) for name in _FACTS}
        facts["dictionary"] = self.dictionary.state()
        facts["actions"] = None if self.actions is None else self.actions.tolist()
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        tables = self.tables | ({} if self.path is None else {"path": self.path.arrays()})
        for table, columns in tables.items():
            arrays |= {
                f"tables/{table}/{name}": np.asarray(array) for name, array in columns.items()
            }
        refuse_foreign(path, "model")
        with creating(path, "model") as file:
            seal(file, facts, arrays)

    def __repr__(self) -> str:
        kind = "V" if self.actions is None else f"Q over {len(self.actions)} actions"
        size = self.dictionary.size * len(self.intercepts)
        state = "" if self.greedy_violation is None else f", converged={self.converged}"
        return (
            f"<Model {kind}: {len(self.support):,} of {size:,} features of {self.dictionary.spec}, "
            f"{self.method}, gamma={self.gamma:g}, beta={self.beta:.3g}, l2={self.l2:.3g}, "
            f"violation={self.violation:.1e}{state}>"
        )


_ARRAYS = ("support", "coefficients", "intercepts")
_FACTS = [
    f.name
    for f in fields(Model)
    if f.name not in (*_ARRAYS, "dictionary", "actions", "tables", "path")
]


def load_model(path: FilePath, features: Any = None) -> Model:
    """Read a model that `Model.save` wrote. One with your own dictionary needs it as `features`."""
    with opening(path, "model") as file:
        facts, arrays = unseal(file)
    tables: dict[str, dict[str, np.ndarray]] = {}
    for name in arrays.keys() - _ARRAYS:
        _, table, column = name.split("/")
        tables.setdefault(table, {})[column] = arrays[name]
    points: dict[str, Any] | None = tables.pop("path", None)
    stored: dict[str, Any] = {**facts, **arrays}
    model = Model(
        **{name: stored[name] for name in (*_FACTS, *_ARRAYS) if name in stored},
        dictionary=restore(facts["dictionary"], features),
        actions=None if facts["actions"] is None else np.array(facts["actions"]),
        tables=tables,
    )
    return model if points is None else Path(model, **points).attached_to(model)

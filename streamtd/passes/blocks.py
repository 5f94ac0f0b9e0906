"""The pass that builds chosen rows and columns of A, and the same rows of b."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamtd.features.base import Dictionary, Panel
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.products import Factor, Matrix, Sparse, Total, differences
from streamtd.passes.sharing import with_shared_block
from streamtd.passes.td import TD, Steps, trace_back

CONSTANTS = "constants"  # the group of the intercepts; as columns, the rewards follow them
_CACHED = 2**18  # numbers in a chunk's panels


class _Part(NamedTuple):
    """The features of a group whose state features share a panel, in order of action."""

    positions: np.ndarray  # in the group
    actions: np.ndarray
    sources: np.ndarray  # in the panel


class Blocks(Job):
    """Sums of `φ_i · (φ_j − γφ′_j)`, for i and j in named groups of features.

    The result for a pair of groups `(left, right)` is under "left right", with the shape
    (pools, left, right). Rows of fold f go to the pool `pools[f]`, or nowhere if that is -1.
    The reward column is the TD error of the intercepts `offset`, which keeps b accurate.
    """

    phase = "blocks"

    def __init__(
        self,
        td: TD,
        dictionary: Dictionary,
        groups: dict[str, np.ndarray],
        pairs: list[tuple[str, str]],
        pools: np.ndarray,
        offset: np.ndarray,
    ) -> None:
        self.td, self.pairs, self.pools, self.offset = td, pairs, pools, offset
        self.groups = {}
        for name, index in groups.items():
            actions, features = np.divmod(index, dictionary.size)
            distinct, sources = np.unique(features, return_inverse=True)
            self.groups[name] = dictionary.select(distinct), actions, sources, len(distinct)
        self.heights = {name: len(index) for name, index in groups.items()} | {
            CONSTANTS: td.actions
        }
        self.widths = self.heights | {CONSTANTS: td.actions + 1}
        self.needs_states = bool(groups) or td.needs_states
        self.horizon = td.horizon
        self.row_bytes = td.row_bytes + 24 * sum(self.widths.values())
        cells = sum(self.heights[left] * self.widths[right] for left, right in pairs)
        self.sum_bytes = 8 * cells * (2 * int(pools.max()) + 3)
        self.most_rows = max(1024, _CACHED // sum(self.widths.values()))
        self._parts: dict[tuple[str, int], _Part] = {}

    def start(self) -> Sums:
        return _Workspace()

    def lead_in(self, chunk: Chunk, sums: Sums) -> None:
        self._sides(chunk, self.td.steps(chunk), sums)

    def add(self, chunk: Chunk, sums: Sums) -> None:
        self._add_rows(chunk, self.td.steps(chunk), self.pools[self.td.fold_of_rows(chunk)], sums)

    def _add_rows(self, chunk: Chunk, steps: Steps, pools: np.ndarray, sums: Sums) -> None:
        assert isinstance(sums, _Workspace)
        lefts, rights = self._sides(chunk, steps, sums)
        for pool, action, rows in self._row_groups(pools, steps):
            right_rows = {key: Factor(matrix, rows) for key, (_, matrix) in rights.items()}
            owners = (action, self.td.actions) if self.td.shared else (action,)
            for (left, (part, matrix)), owner in product(lefts.items(), owners):
                mine = part.actions == owner
                factor = Factor(matrix, rows, part.sources[mine])
                for right, other in right_rows.items():
                    if len(factor.features) and (left[0], right[0]) in self.pairs:
                        key = left, right, pool, owner
                        if key not in sums.cells:
                            places = part.positions[mine], rights[right][0].positions
                            sums.cells[key] = Total(factor, other), *places
                        sums.cells[key][0].add(factor, other)

    def finish(self, sums: Sums) -> Sums:
        assert isinstance(sums, _Workspace)
        pools = int(self.pools.max()) + 1
        result = {
            f"{left} {right}": np.zeros((pools, self.heights[left], self.widths[right]))
            for left, right in self.pairs
        }
        while sums.cells:
            (left, right, pool, _), (total, rows, columns) = sums.cells.popitem()
            total.place(result[f"{left[0]} {right[0]}"][pool], rows, columns)
        return result

    def _row_groups(self, pools: np.ndarray, steps: Steps) -> Iterator[tuple[int, int, np.ndarray]]:
        """The rows of each pool and action, so that a Q-feature's zeros are never multiplied."""
        cells = pools * self.td.actions + steps.actions
        for cell in np.flatnonzero(np.bincount(cells[cells >= 0])).tolist():
            yield *divmod(cell, self.td.actions), np.flatnonzero(cells == cell)

    def _sides(self, chunk: Chunk, steps: Steps, carries: Sums) -> tuple[dict, dict]:
        """By group and panel: the state features, and the (traced) differences φ − γφ′."""
        actions = np.arange(self.td.actions)
        constants = steps.here - steps.there
        rewards = steps.weights * chunk.rewards - self.offset @ constants
        lefts: dict[tuple[str, int], tuple[_Part, Matrix]] = {
            (CONSTANTS, 0): (_Part(actions, actions, 0 * actions), np.ones((1, chunk.n)))
        }
        columns = _Part(np.arange(len(actions) + 1), actions, actions)
        rights: dict[tuple[str, int], tuple[_Part, Matrix]] = {
            (CONSTANTS, 0): (columns, np.vstack([constants, rewards]))
        }
        wanted = {right for _, right in self.pairs}
        if self.td.shared:
            here, there = map(with_shared_block, (steps.here, steps.there))
            steps = steps._replace(here=here, there=there)
        for name, (selection, *_) in self.groups.items():
            for number, (positions, panel) in enumerate(_joined(selection.panels(chunk.states))):
                matrix = panel if isinstance(panel, np.ndarray) else Sparse.of(panel)
                part = self._part(name, number, positions)
                lefts[name, number] = part, matrix
                if name in wanted:
                    change = differences(matrix, part.actions, part.sources, chunk, steps)
                    rights[name, number] = part, change
        if steps.decay is not None:
            for key, (part, matrix) in rights.items():
                dense = matrix if isinstance(matrix, np.ndarray) else matrix.dense()
                trace_back(dense, steps.decay, carries.setdefault(str(key), np.zeros(len(dense))))
                rights[key] = part, dense
        return lefts, rights

    def _part(self, name: str, number: int, panel_positions: np.ndarray) -> _Part:
        if (name, number) not in self._parts:
            _, actions, sources, count = self.groups[name]
            in_panel = np.full(count, -1)
            in_panel[panel_positions] = np.arange(len(panel_positions))
            mine = np.flatnonzero(in_panel[sources] >= 0)
            mine = mine[np.lexsort((in_panel[sources[mine]], actions[mine]))]
            self._parts[name, number] = _Part(mine, actions[mine], in_panel[sources[mine]])
        return self._parts[name, number]


class PolicyChange(Blocks):
    """What the sums gain when the policy of `before` gives way to that of `td`.

    Only rows whose next action differs count. There must be no trace, and no dropped row.
    """

    def __init__(self, before: TD, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.before, self.most_rows = before, Job.most_rows
        self.needs_states = True

    def add(self, chunk: Chunk, sums: Sums) -> None:
        old, steps = self.before.steps(chunk), self.td.steps(chunk)
        change = steps.there - old.there
        pools = np.where(change.any(axis=0), self.pools[self.td.fold_of_rows(chunk)], -1)
        if not len(rows := np.flatnonzero(pools >= 0)):
            return
        actions = steps.actions
        if 4 * len(rows) * chunk.states.shape[1] < chunk.n * sum(self.widths.values()):
            # Copying their states costs less than the features of the other rows.
            chunk, pools, actions = chunk.scattered(rows), pools[rows], actions[rows]
            change = change.take(rows, axis=1)
        unpaid = np.zeros(chunk.n)
        self._add_rows(chunk, Steps(unpaid, actions, 0 * change, change, None, 0), pools, sums)


def _joined(panels: list[Panel]) -> list[Panel]:
    """The dense panels as one, since every pair of panels costs a product."""
    dense = [panel for panel in panels if isinstance(panel.matrix, np.ndarray)]
    if len(dense) < 2:
        return panels
    sparse = [panel for panel in panels if not isinstance(panel.matrix, np.ndarray)]
    return [Panel(*map(np.concatenate, zip(*dense))), *sparse]


class _Workspace(dict[str, np.ndarray]):
    """One worker's trace carries, and its running products with their places in the result."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: dict[tuple, tuple[Total, np.ndarray, np.ndarray]] = {}

"""Where a log has data, seen along the state columns that matter most to a model."""

import numpy as np

from streamtd.features import Noise, Stored
from streamtd.features.base import as_states
from streamtd.features.builtin import BuiltIn
from streamtd.features.sum import parts_of
from streamtd.model import Model
from streamtd.passes.occupancy import Agreement, Cells, Outside, Sample, Visits
from streamtd.passes.policies import action_codes
from streamtd.passes.runner import Runner

COVERAGE_COLUMNS = ("columns", "low", "high", "counts", "centre")
_MOST_BINS = 32
_MOST_COLUMNS = 128
_SAMPLE = 256
_ROWS_A_CELL = 50  # for each action, on average, so that chance seldom empties a cell
_BARELY = 0.1  # of the rate at which uniformly random actions would agree


def coverage(runner: Runner, model: Model) -> list[np.ndarray]:
    """The arrays of `COVERAGE_COLUMNS`, or none for sparse or very wide states."""
    log = runner.log
    if log.space.sparse or log.space.dim > _MOST_COLUMNS:
        return []
    # Drawn at random, as a stride could fall in step with episodes of one length.
    rows = np.random.default_rng(0).choice(len(log), min(len(log), _SAMPLE), replace=False)
    sample = runner.run(Sample(np.sort(rows), log.space.dim))["states"]
    cells = _cells_over(runner, _main_columns(model, sample), _MOST_BINS)
    labels = None if model.actions is None else log.actions
    counts = runner.run(Visits(cells, labels))["counts"]
    if labels is not None and model.actions is not None:
        codes = action_codes(model.actions, labels)
        counts = counts[codes] * (codes >= 0)[:, None]
    centre = np.quantile(sample, 0.5, axis=0, method="lower")  # a value that the column takes
    counts = counts.reshape(len(counts), cells.bins[0], -1)
    return [cells.columns, cells.low, cells.high, counts, centre]


def share_outside(runner: Runner, model: Model) -> float | None:
    """The share of the log's states outside the dictionary's box, if it has one."""
    parts = [part for part in parts_of(model.dictionary) if isinstance(part, BuiltIn)]
    frames = [part.frame for part in parts if not isinstance(part, Noise | Stored)]
    return float(runner.run(Outside(frames))["rows"]) / len(runner.log) if frames else None


def action_support(
    runner: Runner, model: Model, columns: np.ndarray | None
) -> tuple[float | None, float | None]:
    """The shares of rows where the greedy action is the logged one, and is barely ever logged."""
    if model.actions is None:
        return None, None
    rows, actions = len(runner.log), len(model.actions)
    columns = np.zeros(0, np.int64) if columns is None else columns
    bins = int((rows / (_ROWS_A_CELL * actions)) ** (1 / max(len(columns), 1)))
    cells = _cells_over(runner, columns, min(max(bins, 1), _MOST_BINS))
    sums = runner.run(Agreement(cells, model.actions, model.values))
    chosen, agreed = sums["chosen"], sums["agreed"]
    barely = agreed * actions < _BARELY * chosen
    return float(agreed.sum() / rows), float(chosen[barely].sum() / rows)


def _cells_over(runner: Runner, columns: np.ndarray, most_bins: int) -> Cells:
    """Bins over the log's range of each column; one a value, if it has few whole values."""
    space = runner.log.space
    low, high = space.low[columns].astype(float), space.high[columns].astype(float)
    values = np.where(space.integer[columns] | (low == high), high - low + 1, most_bins)
    return Cells(columns, low, high, np.minimum(values, most_bins).astype(np.int64))


def _main_columns(model: Model, sample: np.ndarray) -> np.ndarray:
    """The one or two columns whose shuffling changes the values most, in the log's order."""
    varying = np.flatnonzero(np.ptp(sample, axis=0))
    if len(varying) <= 2:
        return varying if len(varying) else np.zeros(1, np.int64)
    values, changes = model.values(as_states(sample)), []
    order = np.random.default_rng(0).permutation(len(sample))
    for column in varying:
        shuffled = sample.copy()
        shuffled[:, column] = sample[order, column]
        changes.append(np.square(model.values(as_states(shuffled)) - values).mean())
    return np.sort(varying[np.argsort(-np.array(changes, np.float32), kind="stable")[:2]])

"""The divisors of `standardize`, from each feature's mean and mean square."""

import numpy as np

# mean² and the mean square each carry the round-off of a long sum.
_ROUND_OFF = 1e-12
_LOCAL_FLOOR = 0.1


def deviation(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
    """The standard deviation, and exactly 1 for a column that is constant up to round-off."""
    spread = _spread(mean, square)
    spread[spread == 0] = 1.0
    return spread


def floored_deviation(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
    """The deviation of local features, floored so that rarely touched ones are not blown up."""
    spread = _spread(mean, square)
    constant = (spread == 0) & (square > 0)  # not a feature that no sample touches
    np.maximum(spread, _LOCAL_FLOOR * spread.max() or 1.0, out=spread)
    spread[constant] = 1.0
    return spread


def largest_deviation(mean: np.ndarray, square: np.ndarray) -> float:
    return float(_spread(mean, square).max()) or 1.0


def _spread(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
    variance = square - mean * mean
    variance[variance <= _ROUND_OFF * square] = 0.0
    return np.sqrt(variance, out=variance)

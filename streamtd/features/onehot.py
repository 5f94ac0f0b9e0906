"""One indicator for each discrete state."""

import math
from functools import cached_property

import numpy as np

from streamtd.features.frame import Bound, Columns
from streamtd.features.indicators import Indicators
from streamtd.space import States, StateSpace
from streamtd.system.jit import kernel


class OneHot(Indicators):
    """One feature for each combination of whole numbers from `low` to `high`, in C order.

    A state outside the box, or with a fraction, turns none on.
    """

    kind = "onehot"

    def __init__(
        self, low: Bound = None, high: Bound = None, *, over: str = "all", columns: Columns = None
    ) -> None:
        super().__init__(over, columns, low, high)

    def _check(self, space: StateSpace) -> None:
        super()._check(space)
        frame = self.frame
        for name, column in zip(frame.names, frame.columns):
            if not space.integer[column]:
                raise ValueError(
                    f"onehot needs whole numbers, and {name} holds fractions; "
                    "choose the discrete columns, as in onehot@0,1, or use tiles or rbf"
                )
        if (frame.low % 1).any() or (frame.high % 1).any():
            raise ValueError(f"in {self.spec}: low and high must be whole numbers")

    @cached_property
    def _value_counts(self) -> list[int]:
        return [int(high) - int(low) + 1 for low, high in zip(self.frame.low, self.frame.high)]

    @cached_property
    def size(self) -> int:
        counts = self._value_counts
        if self.over == "pairs":
            return (sum(counts) ** 2 - sum(count**2 for count in counts)) // 2
        return sum(counts) if self.over == "each" else math.prod(counts)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array(self._value_counts, np.intp)

    @cached_property
    def layer_starts(self) -> np.ndarray:
        return np.append(0, self._counts[self.groups].prod(axis=1).cumsum())

    def name(self, index: int) -> str:
        layer, frame = self.layer_of(index), self.frame
        within, places = int(index - self.layer_starts[layer]), []
        for axis in self.groups[layer][::-1]:
            within, step = divmod(within, self._value_counts[axis])
            places.append(f"{frame.names[axis]}={int(frame.low[axis]) + step}")
        return ", ".join(places[::-1])

    def active(self, states: States, layers: np.ndarray) -> np.ndarray:
        steps = np.subtract(self.frame.raw(states), self.frame.low[:, None], order="C")
        return _active_values(steps, layers, self.layer_starts, self.groups, self._counts)


@kernel
def _active_values(
    steps: np.ndarray,
    wanted: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    active = np.empty((len(wanted), steps.shape[1]), np.intp)
    for row in range(len(wanted)):
        layer = wanted[row]
        for t in range(steps.shape[1]):
            within, known = 0, True
            for axis in range(groups.shape[1]):
                column = groups[layer, axis]
                step = steps[column, t]
                known &= (step >= 0.0) & (step < counts[column]) & (step == np.floor(step))
                within = within * counts[column] + np.intp(step if known else 0.0)
            active[row, t] = starts[layer] + within if known else -1
    return active

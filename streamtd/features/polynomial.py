"""Monomials up to a total degree."""

import math
from collections import Counter
from functools import cached_property

import numpy as np

from streamtd.features.builtin import BuiltIn, whole
from streamtd.features.dense import weighted_products
from streamtd.features.frame import TILE_VALUES, Bound, Columns, Frame, row_tiles, spans
from streamtd.features.selections import ProductSelection
from streamtd.space import States


class Polynomial(BuiltIn):
    """Every monomial of total degree 0 to `degree`, in the state with the box mapped to [−1, 1].

    They are numbered by degree, then lexicographically: 1, x, y, x², xy, y², …
    """

    kind = "poly"

    def __init__(
        self, degree: int, low: Bound = None, high: Bound = None, *, columns: Columns = None
    ) -> None:
        super().__init__(columns, low, high)
        self.degree = whole("the degree", degree, most=100)

    @cached_property
    def size(self) -> int:
        return math.comb(len(self.frame) + self.degree, self.degree)

    def name(self, index: int) -> str:
        powers = Counter(self._factors(np.array([index]), self.degree)[0].tolist())
        terms = [
            self.frame.names[factor - 1] + (f"^{power}" if power > 1 else "")
            for factor, power in powers.items()
            if factor
        ]
        return f"poly({'*'.join(terms) or 1})"

    def select(self, index: np.ndarray) -> "Monomials":
        return Monomials(self.frame, self._factors(np.asarray(index, np.intp), self.degree))

    def _add(
        self, states: States, vectors: np.ndarray, out: np.ndarray, start: int, squared: bool
    ) -> None:
        """A monomial is one of the degree below, its stem, times a factor no less than its last."""
        choices = len(self.frame) + 1
        stems = math.comb(choices + self.degree - 2, self.degree - 1)
        for block in spans(stems, max(1, min(1024, TILE_VALUES // choices))):
            factors = self._factors(np.arange(block.start, block.stop), self.degree - 1)
            wanted = np.arange(choices) >= factors.max(axis=1, initial=0)[:, None]
            selection, stop = Monomials(self.frame, factors), start + int(wanted.sum())
            for rows, tile in row_tiles(states, len(factors) + 2 * choices):
                left, right = selection.matrix(tile), selection.table(tile)
                if squared:
                    left, right = left * left, right * right
                for v in np.flatnonzero(vectors[:, rows].any(axis=1)):
                    out[v, start:stop] += weighted_products(left, vectors[v, rows], right)[wanted]
            start = stop

    def _factors(self, index: np.ndarray, degree: int) -> np.ndarray:
        """(p, degree) rising factors: 0 stands for the constant 1, and j + 1 for column j."""
        factors = np.empty((len(index), degree), np.intp)
        least = np.zeros(len(index), np.intp)
        for place in range(degree):
            before = self._sequences_before[degree - place - 1]
            rank = index + before[least]
            factors[:, place] = least = before.searchsorted(rank, "right") - 1
            index = rank - before[least]
        return factors

    @cached_property
    def _sequences_before(self) -> list[np.ndarray]:
        """[r][f]: how many rising sequences of r + 1 factors start below f."""
        starting_at, tables = np.ones(len(self.frame) + 1, np.intp), []
        for _ in range(self.degree):
            tables.append(starting_at.cumsum() - starting_at)
            starting_at = starting_at[::-1].cumsum()[::-1]
        return tables


class Monomials(ProductSelection):
    def __init__(self, frame: Frame, factors: np.ndarray) -> None:
        super().__init__(factors, len(frame) + 1)
        self._frame = frame

    def table(self, states: States) -> np.ndarray:
        unit = self._frame.unit(states)
        table = np.empty((len(unit) + 1, unit.shape[1]))
        table[0] = 1.0
        np.subtract(unit + unit, 1.0, table[1:])
        return table

"""The models along a range of beta: the knots of an exact path, or the points of a grid."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from streamtd.solvers.fits import CERTIFIED

if TYPE_CHECKING:
    from streamtd.model import Model

_SAME = 1e-12  # relative; a beta this close to a point's is that point's


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """One entry a point in each array, in the order passed. Weights are in CSR form."""

    template: "Model"
    continuous: bool  # weights between two points lie on the line between them
    betas: np.ndarray
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    intercepts: np.ndarray
    l2: np.ndarray
    violations: np.ndarray
    greedy_violations: np.ndarray  # NaN outside control
    steps: np.ndarray

    def __len__(self) -> int:
        return len(self.betas)

    def __repr__(self) -> str:
        points = "knots" if self.continuous else "grid points"
        return (
            f"<Path of {len(self):,} {points}, beta {self.betas[0]:.3g} to {self.betas.min():.3g}>"
        )

    @property
    def weights(self) -> csr_array:
        """The (points, actions · k) sparse weights."""
        size = self.template.dictionary.size * self.intercepts.shape[1]
        return csr_array((self.data, self.indices, self.indptr), shape=(len(self), size))

    def at(self, beta: float) -> "Model":
        """The model where the path first reaches beta. It needs no store.

        Between knots, c is linear too, so the larger of their violations holds for the model.
        """
        betas, lowest = self.betas, self.betas.min()
        if not beta >= lowest * (1 - _SAME):
            raise ValueError(
                f"the path ends at beta = {lowest:.6g}; solve again to reach {beta:.6g}"
            )
        after = int(np.argmax(betas * (1 - _SAME) <= beta))
        on_point = beta <= betas[after] * (1 + _SAME)
        if on_point or (after == 0 and self.indptr[1] == 0):
            return self._between(after, after, 1.0, beta)
        if not self.continuous or after == 0:
            nearest = betas[np.abs(betas - beta).argmin()]
            raise ValueError(
                f"this path holds only the betas of its grid, and the nearest is {nearest!r}; take "
                "one of path.betas, or solve again at this beta"
            )
        share = (betas[after - 1] - beta) / (betas[after - 1] - betas[after])
        return self._between(after - 1, after, share, beta)

    def point(self, number: int) -> "Model":
        """The model at one of the path's own points, which `at` cannot reach on a fold."""
        number = range(len(self))[number]
        return self._between(number, number, 1.0, self.betas[number])

    def attached_to(self, model: "Model") -> "Model":
        """The model with this path, whose points take their counts and notes from it."""
        return replace(model, path=replace(self, template=replace(model, path=None)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {f.name: np.atleast_1d(getattr(self, f.name)) for f in fields(self)[1:]}

    def _between(self, before: int, after: int, share: float, beta: float) -> "Model":
        ends = [slice(self.indptr[point], self.indptr[point + 1]) for point in (before, after)]
        support, position = np.unique(
            np.r_[self.indices[ends[0]], self.indices[ends[1]]], return_inverse=True
        )
        shares = np.r_[(1 - share) * self.data[ends[0]], share * self.data[ends[1]]]
        greedy = float(np.max(self.greedy_violations[[before, after]]))
        return replace(
            self.template,
            support=support,
            coefficients=np.bincount(position, shares).astype(float),
            intercepts=(1 - share) * self.intercepts[before] + share * self.intercepts[after],
            beta=float(beta),
            l2=float(self.l2[after]),
            violation=float(self.violations[[before, after]].max()),
            greedy_violation=None if np.isnan(greedy) else greedy,
            converged=not greedy > CERTIFIED,
            steps=int(self.steps[after]),
            refit=False,
            estimate=None,
            notes=(),
            path=self,
        )

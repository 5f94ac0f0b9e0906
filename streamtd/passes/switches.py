"""LARQ's question: how far along a segment of weights does the policy stay greedy?"""

import numpy as np

from streamtd.linear import LinearValues
from streamtd.passes.chunk import Chunk
from streamtd.passes.job import Job, Sums
from streamtd.passes.td import TD


class FirstSwitch(Job):
    """`share`: the part of the segment after which another action is ahead by `margin` somewhere.

    `ends` holds the Q-functions at the segment's two ends. 1 means that no action overtakes.
    """

    def __init__(self, td: TD, ends: LinearValues, seen: np.ndarray, margin: float) -> None:
        self.td, self.ends, self.seen, self.margin = td, ends, seen, margin
        self.row_bytes = td.row_bytes + 3 * ends.row_bytes

    def start(self) -> Sums:
        return {"share": np.ones(1)}

    def add(self, chunk: Chunk, sums: Sums) -> None:
        there = self.td.steps(chunk).there
        rows = np.flatnonzero(there.any(axis=0))
        q = self.ends(chunk.states)[:, chunk.successors[rows]].reshape(
            2, self.td.actions, len(rows)
        )
        chosen = q[:, there[:, rows].argmax(axis=0), np.arange(len(rows))]
        before, after = (q - chosen[:, None])[:, self.seen] - self.margin
        before, after = before[after > 0].clip(max=0), after[after > 0]
        sums["share"][0] = (before / (before - after)).min(initial=sums["share"][0])

    def merge(self, earlier: Sums, later: Sums) -> Sums:
        return {"share": np.minimum(earlier["share"], later["share"])}

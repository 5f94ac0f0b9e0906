"""How often even the best rule for beta must end above twice the least error on the path.

The off-policy chain's four rewards are drawn at random, and the rule is told everything else: the
moves, the noise and how the rewards were drawn. It takes the point that is least likely to be
above twice the best, given the log. No rule that sees only the log can do better on average.
"""

import logging

import numpy as np
from known_values import off_policy_chain, off_policy_chain_values
from measuring import header, row

import streamtd as st

LOGS, FIRST_SEED, DRAWS = 200, 6000, 1000
SPREAD, NOISE = 0.3, 0.5  # of the mean rewards about 1, and of a logged reward about its mean


def plausible_pay(rng, log):
    """Draws of the four mean rewards from their posterior."""
    cells = 2 * log["states"][:, 0].astype(int) + log["actions"]
    counts, sums = (np.bincount(cells, x, 40)[[0, 1, 38, 39]] for x in (None, log["rewards"]))
    precision = SPREAD**-2 + counts / NOISE**2
    mean = (SPREAD**-2 + sums / NOISE**2) / precision
    return rng.normal(mean, precision**-0.5, (DRAWS, 4))


def chances_of_a_miss(rng, rows):
    """For one log: that of the best rule's point, and that of streamtd's."""
    known = off_policy_chain(rng, rows, pay=rng.normal(1, SPREAD, (2, 2)))
    model = st.solve(known.log, threads=1, diagnostics=False, **known.arguments)
    basis = np.array([off_policy_chain_values(pay) for pay in np.eye(4).reshape(4, 2, 2)])
    truths = np.tensordot(plausible_pay(rng, known.log), basis, 1)
    points = [model.path.point(i).predict(np.arange(20.0)) for i in range(len(model.path))]
    visits = np.bincount(known.states[:, 0].astype(int), minlength=20)
    errors = np.sqrt(((truths[:, None] - points) ** 2).sum(axis=-1) @ visits)
    chances = (errors > 2 * errors.min(axis=1, keepdims=True)).mean(axis=0)
    return chances.min(), chances[model.path.betas == model.beta][0]


if __name__ == "__main__":
    logging.getLogger("streamtd").setLevel(logging.ERROR)
    header("transitions", "the best rule", "streamtd")
    for rows in 1000, 5000:
        rngs = (np.random.default_rng([FIRST_SEED + i, rows]) for i in range(LOGS))
        shares = np.mean([chances_of_a_miss(rng, rows) for rng in rngs], axis=0)
        row(f"{rows:,}", *(f"{share:.1%}" for share in shares))

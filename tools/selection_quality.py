"""Measure the choice of beta, and the start value's interval, on problems with known values."""

import argparse
import logging
from collections.abc import Iterator
from unittest import mock

import numpy as np
from known_values import PROBLEMS, Known

import streamtd as st
from streamtd.learning import selection
from streamtd.learning.candidates import Candidates

MOST_ACTIVE = 500  # where the reference path ends, far past the best point on these problems


def best_error(known: Known) -> float:
    """The least error on the grid down to 1e-4 of beta_max, whatever the scores say."""

    def far_enough(_: object, points: Candidates) -> bool:
        return len(points.fits) >= 33 or points.active[-1] > MOST_ACTIVE

    with mock.patch.object(selection, "_enough", far_enough):
        path = st.solve(known.log, threads=1, diagnostics=False, **known.arguments).path
    return min(known.error(path.point(i)) for i in range(len(path)))


def quality(logs: Iterator[Known]) -> list[str]:
    ratios, on_own_path = [], []
    for known in logs:
        model = st.solve(known.log, threads=1, diagnostics=False, **known.arguments)
        own = min(known.error(model.path.point(i)) for i in range(len(model.path)))
        on_own_path.append(known.error(model) / own)
        ratios.append(known.error(model) / min(own, best_error(known)))
    figures = np.median(ratios), max(ratios), max(on_own_path)
    return [*(f"{figure:.2f}" for figure in figures), str(sum(ratio > 2 for ratio in ratios))]


def coverage(logs: Iterator[Known]) -> list[str]:
    rows = []
    for known in logs:
        estimate = st.solve(known.log, threads=1, **known.arguments).estimate
        names = "low", "high", "value", "model_value"
        rows.append([estimate[name] - known.start_value for name in names])
    low, high, corrected, own = np.array(rows).T
    covered = np.mean((low <= 0) & (high >= 0))
    figures = np.median(high - low) / 2, np.median(corrected), np.median(own)
    return [f"{covered:.0%}", *(f"{figure:.2f}" for figure in figures)]


MEASURES = {
    "quality": (quality, ["median", "worst", "worst on its own path", "logs above 2"]),
    "coverage": (coverage, ["covered", "half-width", "bias", "bias, uncorrected"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("--logs", type=int, default=30, help="of each problem and length")
    parser.add_argument("--first-seed", type=int, default=6000, help="tuning saw only lower ones")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 5000], help="in a log")
    options = parser.parse_args()
    logging.getLogger("streamtd").setLevel(logging.ERROR)
    measure, headings = MEASURES[options.measure]
    seeds = range(options.first_seed, options.first_seed + options.logs)
    print("| problem | transitions |", " | ".join(headings), "|")
    print("|---" * (2 + len(headings)) + "|")
    for problem in PROBLEMS:
        for rows in options.rows:
            cells = measure(problem(np.random.default_rng([seed, rows]), rows) for seed in seeds)
            name = problem.__name__.replace("_", " ")
            print(f"| {name} | {rows:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

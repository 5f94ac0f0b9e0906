"""Measure streamtd against its targets, side by side, and print Markdown tables.

    python tools/benchmark.py dense lasso rbf control memory disk tour cluster

Run it with nothing else running. Kernels are compiled and the file cache is warm before timing;
each solve opens its store afresh.
"""

import argparse
import logging
import runpy
import sys
import tempfile
from pathlib import Path

from benchmarks import baselines, cluster, scale, speed, tour

from streamtd import workloads

SECTIONS = {
    "dense": speed.dense,
    "lasso": speed.lasso,
    "rbf": speed.rbf,
    "control": speed.control,
    "memory": scale.memory,
    "huge": scale.huge,
    "disk": scale.disk,
    "tour": tour.solves,
    "predict": tour.predictions,
    "commands": tour.commands,
    "cluster": cluster.against_threads,
    "shards": cluster.against_shards,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shape", type=int, nargs=2, default=(10_000, 20_000), metavar=("M", "K"))
    parser.add_argument(
        "--peers", nargs="+", default=[sys.executable], metavar="PYTHON",
        help="interpreters that have skglm, celer, scikit-learn or adelie",
    )  # fmt: skip
    parser.add_argument(
        "--reference", metavar="FILE.py", help="take dense, walk and numpy_lars_td from this file"
    )
    run = parser.parse_args()
    given = runpy.run_path(run.reference) if run.reference else {}
    run.dense, run.walk = given.get("dense", workloads.dense), given.get("walk", workloads.walk)
    run.numpy_lars_td = given.get("numpy_lars_td", baselines.numpy_lars_td)
    logging.disable(logging.WARNING)
    for section in run.sections:
        print(f"\n## {section}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[section](run, Path(folder))


if __name__ == "__main__":
    main()

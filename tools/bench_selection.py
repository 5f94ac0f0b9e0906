"""Time the automatic choice of beta against one warm-started sweep of the same grid."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

from measuring import race

import streamtd as st
from streamtd import workloads
from streamtd.learning.session import open_session
from streamtd.settings import Settings
from streamtd.solvers.lctd import lctd
from streamtd.solvers.working_set import WorkingSet
from streamtd.store.log import Log

GAMMA = 0.9
CASES = {  # the log, its dictionary, and the largest ratio allowed
    "stored": (lambda: workloads.dense(5_000, 10_000, GAMMA), "identity", 3),
    "few signals": (lambda: workloads.dense(5_000, 10_000, GAMMA, signals=10), "identity", 3),
    "tall": (lambda: workloads.dense(100_000, 200, GAMMA, signals=10), "identity", 3),
    "small": (lambda: workloads.dense(1_000, 500, GAMMA, signals=10), "identity", 3),
    "rbf": (lambda: workloads.walk(50_000), "rbf:2,4,8,16,32,64", 6),
}


def sweep(store: st.Store, features: str, path: st.Path, threads: int | None) -> None:
    """Certified fits of all the data at the path's betas, each from the last, with no folds."""
    settings = Settings(gamma=GAMMA, beta=path.betas[-1], threads=threads)
    with open_session(Log(store), features, settings, "lctd", None, {}) as session:
        session.calibrate("all")
        working, fit = WorkingSet(session.problem, session.journal), session.origin
        for beta, l2 in zip(path.betas[1:], path.l2[1:]):
            (fit,) = lctd(working, beta, l2, [fit])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, help="run only this one")
    parser.add_argument("--threads", type=int, help="with 1, CPU time is measured")
    options = parser.parse_args()
    clock, threads = process_time if options.threads == 1 else perf_counter, options.threads
    print("| log | grid points | active: chosen, last | sweep | choice | ratio | allowed |")
    print("|---|---|---|---|---|---|---|")
    for name in [options.case] if options.case else CASES:
        batches, features, allowed = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            store = st.write_store(Path(folder, "log.h5"), batches())
            keywords = {"gamma": GAMMA, "threads": threads, "diagnostics": False}
            choose = partial(st.solve, store, features, **keywords)
            model = choose()  # loads the kernels and the file
            calls = {
                "choice": choose,
                "alone": partial(sweep, store, features, model.path, threads),
            }
            (choice, _), (alone, _) = race(calls, clock=clock).values()
        active = f"{len(model.support):,}, {model.tables['selection']['active'][-1]:,}"
        print(
            f"| {name} | {len(model.path)} | {active} | {alone:.2f} s | {choice:.2f} s "
            f"| {choice / alone:.1f} | {allowed} |"
        )


if __name__ == "__main__":
    main()

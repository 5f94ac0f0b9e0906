"""Every other feature, small and large, through Python and the command line."""

import os
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from measuring import header, race, row, timed
from scipy.sparse import csr_array

import streamtd as st
from streamtd import workloads

MOUNTAIN_CAR = Path(__file__).parents[2] / "data" / "mountain_car.csv"
DICTIONARIES = (
    "rbf:2,4,8,16,32", "tiles:16:tilings=8", "fourier:20", "poly:10", "rff:1000",
    "rbf:2,4,8+fourier:5+noise:200",
)  # fmt: skip


def walk_with_actions(m, seed):
    """The walk, where the action is the horizontal direction of the step."""
    for batch in workloads.walk(m, seed):
        yield batch | {"actions": (batch["next_states"][:, 0] > batch["states"][:, 0]) * 1}


def sparse_log(m, k, seed, entries=30):
    rng = np.random.default_rng(seed)
    columns = np.minimum(rng.zipf(1.2, (m + 1) * entries), k) - 1
    rows = csr_array((np.ones(len(columns)), columns, np.arange(m + 2) * entries), (m + 1, k))
    values = rows[:, :200] @ rng.normal(size=200)
    rewards = values[:-1] - 0.9 * values[1:] + rng.normal(size=m)
    return {"states": rows[:-1], "next_states": rows[1:], "rewards": rewards}


def cases(m, seed, folder):
    walk = st.write_store(folder / "walk.h5", walk_with_actions(m, seed))
    solve = partial(st.solve, gamma=0.9, beta_ratio=0.02)
    for spec in DICTIONARIES:
        yield spec, partial(solve, walk, spec)
    for options in (
        {"trace": 0.8},
        {"target": "q"},
        {"method": "lars"},
        {"method": "omp"},
        {"beta_ratio": None},
    ):
        yield f"{DICTIONARIES[0]}, {options}", partial(solve, walk, DICTIONARIES[0], **options)
    yield (
        f"{DICTIONARIES[0]}, control",
        partial(st.control, walk, DICTIONARIES[0], gamma=0.9, beta_ratio=0.02),
    )
    cells = (
        {k: np.floor(v * 50) if "states" in k else v for k, v in b.items()} for b in walk.batches()
    )
    yield "onehot", partial(solve, st.write_store(folder / "cells.h5", cells), "onehot")
    sparse = st.write_store(folder / "sparse.h5", sparse_log(m, 10**6, seed))
    yield "10⁶ sparse columns", partial(solve, sparse, "identity", beta_ratio=0.05)


def solves(run, folder):
    header("work", "m", "active", "passes", "seconds", "in features", "in blocks", "in pivoting")

    def show(name, call, repeats):
        seconds, model = race({"": call}, repeats)[""]
        phases = (f"{model.profile[phase]:.2f}" for phase in ("features", "blocks", "pivoting"))
        row(
            name,
            f"{model.transitions:,}",
            len(model.support),
            model.passes,
            f"{seconds:.2f}",
            *phases,
        )

    for m, repeats in ((5_000, 2), (200_000, 1)):
        for name, call in cases(m, run.seed, folder):
            show(name, call, repeats)
    dense = st.write_store(folder / "dense.h5", run.dense(*run.shape, 0.9, run.seed))
    for ratio, repeats in ((0.2, 3), (0.05, 1)):
        solve = partial(st.solve, dense.path, "identity", gamma=0.9, beta_ratio=ratio)
        show(f"{run.shape[1]:,} dense columns, beta_ratio={ratio}", solve, repeats)


def predictions(run, folder):
    walk = st.write_store(folder / "walk.h5", walk_with_actions(20_000, run.seed))
    states = np.random.default_rng(run.seed).random((10**6, 2))
    header("dictionary", "active", "predict one", "act on one", "act on 10⁶")
    for spec in ("identity", *DICTIONARIES, "rbf:2,8,32,128,1024"):
        model = st.solve(walk, spec, gamma=0.9, beta_ratio=0.05, target="q")
        one = (
            min(timeit.repeat(partial(f, states[:1]), number=500)) / 500
            for f in (model.predict, model.act)
        )
        many = race({"": partial(model.act, states)}, 2)[""][0]
        row(spec, len(model.support), *(f"{t * 1e6:.0f} µs" for t in one), f"{many:.2f} s")


def commands(_, folder):
    command, cache = Path(sys.executable).with_name("streamtd"), {"NUMBA_CACHE_DIR": str(folder)}
    call = partial(
        subprocess.run, cwd=folder, env=os.environ | cache, check=True, capture_output=True
    )
    log = [MOUNTAIN_CAR, "--gamma", "0.99"]
    header("command", "first run, compiling what is new", "later runs")
    for arguments in (
        ["--help"],
        ["solve", *log, "--features", "rbf:2,4,8,16", "--beta-ratio", "0.01"],
        ["solve", *log],
        ["control", *log, "-o", "policy.h5"],
        ["predict", "policy.h5", MOUNTAIN_CAR],
        ["evaluate", "policy.h5", MOUNTAIN_CAR],
        ["report", "policy.h5", "-o", "report.html"],
    ):
        first, *later = (timed(call, [command, *arguments])[0] for _ in range(3))
        row(
            " ".join(getattr(a, "name", a) for a in arguments),
            f"{first:.2f} s",
            f"{min(later):.2f} s",
        )

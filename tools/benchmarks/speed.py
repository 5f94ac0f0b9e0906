"""The headline speeds, against NumPy and the Lasso solvers."""

import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
from measuring import header, race, row, timed
from reproduction.domains import car_logs
from reproduction.first_paper import CAR_BETA_RATIO, PAPERS_CAR

import streamtd as st
from benchmarks import baselines
from streamtd.profiling.fresh import measure

PLAIN = {"intercept": False, "standardize": False}
LEVELS = [2**i for i in range(1, 11)]


def rbf_spec(levels):
    return "rbf:" + ",".join(map(str, levels))


def in_memory(store, *keys):
    return [np.concatenate([batch[key] for batch in store.batches()]) for key in keys]


def dense(run, folder):
    store = st.write_store(folder / "dense.h5", run.dense(*run.shape, 0.9, run.seed))
    solve = partial(st.solve, store.path, "identity", gamma=0.9, beta_ratio=0.2, **PLAIN)
    beta = solve(method="lars").beta
    arrays = [a.astype(float) for a in in_memory(store, "states", "next_states", "rewards")]
    baseline, weights = race({"": partial(run.numpy_lars_td, *arrays, 0.9, beta)})[""]
    ours = race({"LC-TD": solve, "LARS-TD path": partial(solve, method="lars")}, 7)
    header("solver", "seconds", "speed-up", "passes", "active", "largest difference in a weight")
    row("NumPy LARS-TD", f"{baseline:.2f}", "", "", np.count_nonzero(weights), "")
    for name, (seconds, model) in ours.items():
        difference = f"{np.abs(model.weights - weights).max():.0e}"
        row(
            name,
            f"{seconds:.3f}",
            f"{baseline / seconds:.1f}×",
            model.passes,
            len(model.support),
            difference,
        )


def lasso(run, folder):
    store = st.write_store(folder / "lasso.h5", run.dense(*run.shape, 0, run.seed))
    solve = partial(st.solve, store.path, "identity", gamma=0, beta_ratio=0.1, **PLAIN)
    files = [folder / "x.npy", folder / "y.npy"]
    for file, array in zip(files, in_memory(store, "states", "rewards")):
        np.save(file, array)
    peers, script = {}, Path(__file__).with_name("lasso_peers.py")
    for python in run.peers:
        output = subprocess.check_output([python, "-P", script, *files, repr(solve().beta)])
        peers |= json.loads(output.splitlines()[-1])
    seconds, model = race({"": solve}, 7)[""]
    header("solver", "seconds", "violation", "streamtd's speed-up")
    row("streamtd", f"{seconds:.3f}", f"{model.violation:.0e}", "")
    for name, (theirs, violation) in peers.items():
        row(name, f"{theirs:.2f}", f"{violation:.0e}", f"{theirs / seconds:.1f}×")


def rbf(run, folder):
    store = st.write_store(folder / "walk.h5", run.walk(1_000_000, run.seed))
    options = {"features": rbf_spec(LEVELS), "gamma": 0.9, "beta_ratio": 1e-3, **PLAIN}
    point = measure([str(store.path)], options)
    states, rewards = (array[:200] for array in in_memory(store, "states", "rewards"))
    numpy = timed(baselines.dense_rbf_adjoint, states, rewards, LEVELS)[0] * len(store) / 200
    times = race({n: partial(st.solve, store.path, threads=n, **options) for n in (1, 2)}, 2)
    one, two = times[1][0], times[2][0]
    header(
        "one NumPy Φᵀr", "solve", "share", "passes", "active", "peak memory", "1 thread", "speed-up"
    )
    row(
        f"{numpy:.0f} s", f"{two:.1f} s", f"{two / numpy:.2%}", point["passes"], point["p"],
        f"{point['peak_bytes'] / 1e6:.0f} MB", f"{one:.1f} s", f"{one / two:.2f}×",
    )  # fmt: skip


def control(run, _):
    options = PAPERS_CAR | {"threads": None}
    totals = dict.fromkeys(["NumPy LSPI", "LSPI", "12 LSPI runs", "LC-MPI"], 0.0)
    for log in car_logs(run.seed, 10):
        learn = partial(st.control, log, **options)
        seconds, model = race({"": partial(learn, method="lspi", beta_ratio=CAR_BETA_RATIO)})[""]
        rounds, columns = len(model.tables["iterations"]["beta"]), model.dictionary.columns
        betas = model.beta_max * np.geomspace(0.5, CAR_BETA_RATIO, 12)
        totals["LSPI"] += seconds
        totals["NumPy LSPI"] += timed(
            baselines.lspi, run.numpy_lars_td, log, columns, 0.99, model.beta, rounds
        )[0]
        totals["12 LSPI runs"] += sum(timed(learn, method="lspi", beta=beta)[0] for beta in betas)
        totals["LC-MPI"] += timed(learn, betas=betas, beta=betas[-1])[0]
    header("ten logs", "seconds", "against", "seconds", "speed-up")
    for ours, theirs in (("LSPI", "NumPy LSPI"), ("LC-MPI", "12 LSPI runs")):
        a, b = totals[ours], totals[theirs]
        row(ours, f"{a:.2f}", theirs, f"{b:.2f}", f"{b / a:.1f}×")

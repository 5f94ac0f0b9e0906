"""Kolter and Ng (2009): mountain car (Table 1) and the chain with noise features (Figure 3)."""

from functools import partial

import numpy as np
from measuring import timed

import streamtd as st
from reproduction.baselines import ridge_lspi
from reproduction.domains import (
    CAR,
    GOAL_RECORD,
    MANY_RUNS,
    RUNS,
    TUNING_SEED,
    car_logs,
    chain_logs,
    chain_problem,
    chain_value,
    goal_record,
)
from reproduction.output import curve, figure, table

PAPERS_CAR = CAR | {"features": "rbf:1,2,4,8,16,32", "intercept": False}
# The winners of `tune`.
CAR_BETA_RATIO, CAR_L2 = 0.005, 1e-3
CHAIN_SETTINGS = {"l1": (0.7, 0.5, 0.3), "l2": (100, 1, 0.01)}  # beta_ratio and l2
NOISE = [0, 500, 1000, 2000, 4000]
SAMPLES = [100, 200, 400, 800, 1200]


def l1_lspi(log, problem, beta_ratio):
    return st.control(log, method="lspi", solver="lars", beta_ratio=beta_ratio, **problem)


def tune(_):
    """Four values for each penalty, on the same tuning logs. LC-MPI stands in for LSPI."""
    logs, rows = car_logs(TUNING_SEED, 120), []
    for ratio in (0.02, 0.01, 0.005, 0.0025):
        models = (st.control(log, beta_ratio=ratio, **PAPERS_CAR) for log in logs)
        rows.append([f"beta_ratio {ratio}", *goal_record(models)])
    for l2 in (3e-3, 1e-3, 3e-4, 1e-4):
        rows.append([f"l2 {l2}", *goal_record(ridge_lspi(log, PAPERS_CAR, l2) for log in logs)])
    table(["", *GOAL_RECORD], rows)


def mountain_car(seed):
    logs = car_logs(seed, MANY_RUNS)
    models = {
        "LARS-TD": [l1_lspi(log, PAPERS_CAR, CAR_BETA_RATIO) for log in logs],
        "ridge": [ridge_lspi(log, PAPERS_CAR, CAR_L2) for log in logs],
    }
    rows = [
        [name, *goal_record(runs[:n])] for n in (RUNS, MANY_RUNS) for name, runs in models.items()
    ]
    faint = goal_record(ridge_lspi(log, PAPERS_CAR, 1e-6) for log in logs[:RUNS])
    table(["", *GOAL_RECORD], [*rows, ["ridge, l2 = 1e-6", *faint]])


def chain(seed):
    cases = {(m, 1000) for m in SAMPLES} | {(800, k) for k in NOISE}
    values = {
        (m, k): {penalty: _chain_values(penalty, m, k, seed) for penalty in CHAIN_SETTINGS}
        for m, k in sorted(cases)
    }
    rows = [[*case, *(f"{np.mean(v):.2f}" for v in both.values())] for case, both in values.items()]
    table(
        ["samples", "noise features", "l1", "l2"],
        [*rows, ["", "optimum", f"{chain_value():.2f}", ""]],
    )
    with figure("chain-values", 2) as (left, right):
        for penalty in ("l1", "l2"):
            curve(left, SAMPLES, [values[m, 1000][penalty] for m in SAMPLES], penalty)
            curve(right, NOISE, [values[800, k][penalty] for k in NOISE], penalty)
        left.set(xlabel="samples", ylabel="value of the policy", title="(a) 1,000 noise features")
        right.set(xlabel="noise features", title="(b) 800 samples")
        for ax in (left, right):
            ax.axhline(chain_value(), color="grey", linestyle=":", label="optimum")
            ax.set_ylim(0, 5.8)


def _chain_values(penalty, samples, noise, seed):
    """The policies' values, at the setting that does best on four tuning logs of this size."""
    learn = l1_lspi if penalty == "l1" else partial(ridge_lspi, rounds=10)

    def values(setting, logs):
        return [chain_value(learn(log, chain_problem(noise), setting)) for log in logs]

    tuning = chain_logs(TUNING_SEED, 4, samples)
    best = max(CHAIN_SETTINGS[penalty], key=lambda setting: sum(values(setting, tuning)))
    return values(best, chain_logs(seed, RUNS, samples))


def chain_time(seed):
    """One evaluation of a fixed policy. LSTD stops at 2,000, beyond which it needs gigabytes."""
    logs = chain_logs(seed, 3, 800)

    def seconds(k, **method):
        def solve(log):
            return st.solve(log, policy=lambda s: (s[:, 0] > 10) * 1, **chain_problem(k), **method)

        return np.median([timed(solve, log)[0] for log in logs])

    sparse = [seconds(k, method="lars", beta_ratio=0.3) for k in NOISE]
    dense = [seconds(k, method="lstd", l2=1.0) for k in NOISE[:-1]]
    rows = [
        [name, *(f"{t:.3f}" for t in ts)] for name, ts in (("LARS-TD", sparse), ("LSTD", dense))
    ]
    table(["seconds at noise features", *NOISE], rows)
    with figure("chain-time", 2) as (both, alone):
        for ax in (both, alone):
            ax.plot(NOISE, sparse, marker="o", label="LARS-TD")
            ax.set(xlabel="noise features")
        both.plot(NOISE[:-1], dense, marker="o", label="ridge LSTD")
        both.set(ylabel="seconds", title="(c) one evaluation")
        alone.set(ylim=0, title="LARS-TD alone")

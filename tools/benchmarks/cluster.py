"""Dask workers against local threads, and the cost of many shards."""

import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
from measuring import header, race, row

import streamtd as st
from benchmarks.speed import LEVELS, PLAIN, rbf_spec
from streamtd import workloads


@contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def write_shards(folder, m, count, seed):
    batches = list(workloads.walk(m, seed))
    log = {
        key: np.array_split(np.concatenate([b[key] for b in batches]), count) for key in batches[0]
    }
    for number in range(count):
        st.write_store(folder / f"{count}-{number:03}.h5", {key: log[key][number] for key in log})
    return str(folder / f"{count}-*.h5")


def against_threads(run, folder):
    shards = write_shards(folder, 2_000_000, 2, run.seed)
    solve = partial(st.solve, shards, rbf_spec(LEVELS), gamma=0.9, beta_ratio=1e-3, **PLAIN)
    with two_workers() as client:
        times = race(
            {"threads": partial(solve, threads=2), "workers": partial(solve, executor=client)}, 2
        )
    (local, model), (remote, _) = times.values()
    header("two threads", "two workers", "ratio", "passes", "active", "local seconds by phase")
    phases = ", ".join(
        f"{phase} {model.profile[phase]:.1f}" for phase in ("features", "blocks", "pivoting")
    )
    row(
        f"{local:.1f} s",
        f"{remote:.1f} s",
        f"{remote / local:.2f}",
        model.passes,
        len(model.support),
        phases,
    )


def against_shards(run, folder):
    header("shards", "seconds", "passes", "bytes moved", "driver's peak allocations")
    with two_workers() as client:
        for count in (2, 20, 200):
            shards = write_shards(folder, 1_000_000, count, run.seed)
            solve = partial(
                st.solve,
                shards,
                rbf_spec(LEVELS),
                gamma=0.9,
                beta_ratio=0.01,
                executor=client,
                **PLAIN,
            )
            seconds, model = race({"": solve}, 2)[""]
            before = psutil.net_io_counters().bytes_sent  # all of it is on loopback
            tracemalloc.start()
            solve()
            peak, moved = (
                tracemalloc.get_traced_memory()[1],
                psutil.net_io_counters().bytes_sent - before,
            )
            tracemalloc.stop()
            row(
                count,
                f"{seconds:.1f}",
                model.passes,
                f"{moved / 1e6:.0f} MB",
                f"{peak / 1e6:.0f} MB",
            )

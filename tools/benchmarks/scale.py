"""Peak memory on large stores and dictionaries, and speed from a cold cache."""

import os

from measuring import header, row, timed

import streamtd as st
from benchmarks.speed import LEVELS, PLAIN, rbf_spec
from streamtd import workloads
from streamtd.profiling.fresh import measure

COLUMNS = ("store", "m", "k", "budget", "active", "passes", "seconds", "peak memory")


def report(store, **options):
    point = measure([str(store.path)], {"gamma": 0.9, **PLAIN, **options})
    row(
        f"{store.path.stat().st_size / 1e6:,.0f} MB", f"{point['m']:,}", f"{point['k']:,}",
        options.get("memory", "128MB"), point["p"], point["passes"], f"{point['seconds']:.2f}",
        f"{point['peak_bytes'] / 1e6:.0f} MB",
    )  # fmt: skip


def memory(run, folder):
    header(*COLUMNS)
    for m in (2_500, 25_000):
        store = st.write_store(folder / "dense.h5", run.dense(m, 20_000, 0.9, run.seed))
        for budget in ("128MB", "32MB"):
            report(store, features="identity", beta_ratio=0.35, memory=budget)


def huge(run, folder):
    header(*COLUMNS)
    store = st.write_store(folder / "walk.h5", workloads.walk(10**6, run.seed))
    report(store, features=rbf_spec([*LEVELS, 2048, 2560]), beta_ratio=1e-2)
    store = st.write_store(folder / "walk.h5", workloads.walk(10**8, run.seed))
    report(store, features=rbf_spec(LEVELS[:5]), beta_ratio=0.1)


def disk(run, folder):
    store = st.write_store(folder / "dense.h5", run.dense(25_000, 20_000, 0.9, run.seed))
    size, buffer = store.path.stat().st_size, bytearray(2**23)

    def sequential_read():
        with open(store.path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    def one_pass():
        assert st.solve(store.path, "identity", gamma=0.9, beta_ratio=1, **PLAIN).passes == 1

    def cold(call):
        with open(store.path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(call)[0]

    one_pass()
    plain, ours = map(min, zip(*[(cold(sequential_read), cold(one_pass)) for _ in range(3)]))
    header("sequential read", "one pass, with its checksums", "share of the read's speed")
    row(f"{size / plain / 1e9:.2f} GB/s", f"{size / ours / 1e9:.2f} GB/s", f"{plain / ours:.0%}")

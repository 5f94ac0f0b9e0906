"""Time `ingest` beside a plain read and a plain write of the same data, and record peak memory.

    python tools/bench_ingest.py [--sizes 100MB 1GB] [--formats csv parquet json hdf5]

Each run has a process of its own, with the file cache warm. The plain run streams the file through
DuckDB or h5py and writes every column to HDF5, with no checks.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pyarrow as pa

from streamtd import ingest
from streamtd.system.memory import format_size, parse_size
from streamtd.system.resident import peak_resident_bytes

DIM, STEPS, PIECE = 16, 200, 65_536
ROW_BYTES = {"csv": 650, "parquet": 265, "json": 730, "hdf5": 142}


def make(kind: str, path: Path, size: int) -> None:
    """A log with one transition a row, in episodes of STEPS steps."""
    rows = size // ROW_BYTES[kind] // STEPS * STEPS
    if kind == "hdf5":
        return make_hdf5(path, rows)
    now, then = ([f"hash(i + {d} + i // {STEPS}, {j}) / 1e19" for j in range(DIM)] for d in (0, 1))
    if kind == "csv":
        states = [
            f"{x} AS {p}x{j}" for p, xs in (("", now), ("next_", then)) for j, x in enumerate(xs)
        ]
    else:
        states = [f"[{', '.join(now)}] AS obs", f"[{', '.join(then)}] AS next_obs"]
    duckdb.sql(
        f"SELECT i // {STEPS} AS episode, {', '.join(states)}, i % 3 AS action, "
        f"random() AS reward, false AS terminated, i % {STEPS} = {STEPS - 1} AS truncated "
        f"FROM range({rows}) t(i)"
    ).query("log", f"COPY log TO '{path}' (FORMAT {kind})")


def make_hdf5(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        states, next_states = (
            file.create_dataset(name, (rows, DIM), np.float32)
            for name in ("observations", "next_observations")
        )
        for start in range(0, rows, 500 * STEPS):
            count = min(500 * STEPS, rows - start)
            walks = rng.random((count // STEPS, STEPS + 1, DIM), np.float32)
            states[start : start + count] = walks[:, :-1].reshape(count, DIM)
            next_states[start : start + count] = walks[:, 1:].reshape(count, DIM)
        file["actions"], file["rewards"] = rng.integers(3, size=rows), rng.random(rows, np.float32)
        file["terminals"], file["timeouts"] = (
            np.zeros(rows, bool),
            np.arange(1, rows + 1) % STEPS == 0,
        )


def plain(kind: str, path: Path, output: Path) -> None:
    with h5py.File(output, "w") as copy:
        if kind == "hdf5":
            with h5py.File(path) as file:
                for start in range(0, len(file["rewards"]), PIECE):
                    for name, dataset in file.items():
                        copy[f"{start}/{name}"] = dataset[start : start + PIECE]
            return
        batches = duckdb.sql(f"FROM read_{kind}('{path}')").to_arrow_reader(PIECE)
        for number, batch in enumerate(batches):
            for name, column in zip(batch.schema.names, batch.columns):
                values = column.flatten() if pa.types.is_list(column.type) else column
                copy[f"{number}/{name}"] = values.to_numpy(zero_copy_only=False)


def measure(job: str, kind: str, path: Path) -> dict[str, float]:
    output = path.with_name("out.h5")
    wall, cpu = time.perf_counter(), time.process_time()
    plain(kind, path, output) if job == "plain" else ingest(path, output)
    result = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    output.unlink()
    return result | {"peak": peak_resident_bytes()}


def in_process(*arguments: object) -> dict[str, float]:
    command = [sys.executable, __file__, "--job", *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["100MB", "1GB"])
    parser.add_argument("--formats", nargs="+", default=list(ROW_BYTES), choices=list(ROW_BYTES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        job, kind, path = arguments.job
        result = (
            measure(job, kind, Path(path)) if job.isalpha() else make(kind, Path(path), int(job))
        )
        return print(json.dumps(result))
    print(
        "| format | size | plain | ingest | ratio | CPU ratio | peak memory |\n" + "|---" * 7 + "|"
    )
    for kind in arguments.formats:
        for size in arguments.sizes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"log.{kind}")
                in_process(parse_size(size), kind, path)
                runs = [
                    [in_process(job, kind, path) for job in ("plain", "ingest")]
                    for _ in range(arguments.repeats)
                ]
                base, ours = (min(job, key=lambda run: run["wall"]) for job in zip(*runs))
                print(
                    f"| {kind} | {format_size(path.stat().st_size)} | {base['wall']:.2f} s "
                    f"| {ours['wall']:.2f} s | {ours['wall'] / base['wall']:.2f} "
                    f"| {ours['cpu'] / base['cpu']:.2f} | {format_size(ours['peak'])} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

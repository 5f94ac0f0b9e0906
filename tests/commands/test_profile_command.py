import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamtd as st
from streamtd.profiling import Profile, fresh, subjects


@pytest.fixture
def in_process(monkeypatch):
    """Measure points in this process, which is quicker."""

    def measure(stores, keywords):
        model = st.solve(stores, **keywords)
        sizes = {"m": model.transitions, "k": model.dictionary.size, "p": len(model.support)}
        return sizes | model.profile | {"peak_bytes": 10**8, "passes": model.passes}

    monkeypatch.setattr("streamtd.profiling.sweeps.measure", measure)


def test_a_point_is_measured_in_a_fresh_process(car_store, car_values):
    keywords = {"features": "rbf:2,4", "gamma": 0.9, "beta_ratio": 0.05}
    point, model = fresh.measure([str(car_store)], keywords), st.load_model(car_values)
    assert [point[key] for key in "mkp"] == [1200, 20, len(model.support)]
    assert point["peak_bytes"] > 5e7 and point["bytes_read"] > 0
    assert 0 < point["features"] + point["blocks"] + point["pivoting"] <= point["seconds"]


def test_peak_memory_is_the_processs_own_high_water_mark():
    script = """from streamtd.system.resident import peak_resident_bytes as peak
before = peak(); b"x" * 10**8; print(before, peak())"""
    held = b"x" * 10**8
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert before < len(held) / 2 and 0.9e8 < after - before < 1.2e8


def test_sweeps_on_a_workload(run, in_process):
    result = run("profile --workload dense --m 300,600 --k 200,400 --p 10,30 --json -o out").json
    points = result["points"]
    assert [(point["sweep"], point["m"], point["k"]) for point in points] == [
        *[("m", 300, 400), ("m", 600, 400), ("k", 600, 200), ("k", 600, 400)],
        *[("p", 600, 400)] * 2,
    ]
    assert [point["p"] for point in points] == pytest.approx([30, 30, 30, 30, 10, 30], rel=0.15)
    assert result["exponents"].keys() == {"m", "k", "p"}
    with open("out/profile.csv") as file:
        assert [float(row["seconds"]) for row in csv.DictReader(file)] == [
            point["seconds"] for point in points
        ]
    assert Path("out/profile.png").read_bytes().startswith(b"\x89PNG")


def test_sweeps_on_a_store_without_matplotlib(run, in_process, car_store, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    outcome = run("profile", car_store, "--features rbf:2,4,8@position --p 3")
    lines = [line.split()[:3] for line in outcome.out.splitlines()[1:8]]
    assert lines == [["m", m, "6"] for m in ("150", "300", "600", "1,200")] + [
        ["k", "300", k] for k in ("2", "6", "14")
    ]
    assert "O(k + p²)" in outcome.out and 'pip install ".[plot]"' in outcome.err
    assert os.listdir("streamtd-profile") == ["profile.csv"]


def test_part_of_a_store_is_its_first_rows_and_columns(tmp_path):
    states = np.random.default_rng(0).random((41, 8))
    batch = {"states": states[:-1], "next_states": states[1:], "rewards": np.ones(40)}
    subject = subjects.logged(
        st.write_store(tmp_path / "a.h5", batch, block_rows=8), ["identity"], []
    )
    assert [width.columns for width in subject.widths] == [1, 2, 4, 8]
    part = np.concatenate([batch["next_states"] for batch in subject.data(20, 2)])
    assert part.tolist() == states[1:21, :2].tolist()


def test_exponents_are_of_the_memory_above_idle():
    points = [
        {"sweep": "p", "p": p, "seconds": p / 100, "peak_bytes": 2e8 + 1000 * p**2}
        for p in (100, 200, 400)
    ]
    assert Profile(points, 2 * 10**8).exponents == {"p": pytest.approx({"memory": 2, "time": 1})}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--m 1.5,3", "whole number"),
        ("--p many", "numbers separated by commas"),
        ("--m 10,1e6", "ask for fewer"),
        ("--k 1,2", "give several features"),
        ("--workload dense", "give one"),
        ("--m 100 --p 1 --features rbf:2", "nothing to sweep"),
    ],
)
def test_bad_sweeps(run, car_store, options, cause):
    assert cause in run("profile", car_store, options).error
    assert os.listdir() == []

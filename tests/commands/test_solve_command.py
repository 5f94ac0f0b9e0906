import os
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import streamtd as st
from streamtd.settings import Settings

SMALL = "--features rbf:2,4 --gamma 0.9 --beta-ratio 0.05"
HEADER = "episode,x,action,reward,next_x,terminated,truncated\n"
ROWS = "0,0.1,0,1,0.2,0,0\n0,0.2,1,0,0.4,1,0\n"


def assert_same(path, expected):
    model = st.load_model(path)
    np.testing.assert_allclose(model.weights, expected.weights, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(model.intercept, expected.intercept, rtol=1e-9)


def test_raw_files_a_store_and_shards_give_the_librarys_model(run, car_log, car_store, car_values):
    assert len(st.ingest(car_log, "part.h5", shard_size="20KB")) > 1
    for data in car_log, car_store, "part*.h5":
        assert run("solve", data, SMALL, "-o model.h5").status == 0
        assert_same("model.h5", st.load_model(car_values))
    assert not list(Path().glob("*checkpoint*"))


@pytest.mark.parametrize(
    ("command", "options", "keywords"),
    [
        ("solve", "--beta 0.01 --l2 0.001 --trace 0.5", {"beta": 0.01, "l2": 0.001, "trace": 0.5}),
        (
            "solve",
            "--beta-ratio 0.1 --no-intercept --no-standardize --refit --threads 1 --memory 1MB",
            {"beta_ratio": 0.1, "intercept": False, "standardize": False, "refit": True},
        ),
        (
            "solve",
            "--method lars --target q --beta-ratio 0.01 --max-active 3",
            {"method": "lars", "target": "q", "beta_ratio": 0.01, "max_active": 3},
        ),
        ("solve", "", {}),
        ("control", "", {}),
        (
            "control",
            "--method lspi --solver lars --max-iterations 1 --beta-ratio 0.1",
            {"method": "lspi", "solver": "lars", "max_iterations": 1, "beta_ratio": 0.1},
        ),
    ],
)
def test_options_are_the_keywords(run, car_store, command, options, keywords):
    outcome = run(command, car_store, "--features rbf:2,3 --gamma 0.9 -o model.h5", options)
    assert outcome.status == 0, outcome.err
    assert_same("model.h5", getattr(st, command)(car_store, "rbf:2,3", gamma=0.9, **keywords))


@pytest.mark.parametrize("command", ["solve", "control"])
def test_every_setting_has_an_option(run, command):
    names = {field.name for field in fields(Settings)} - {"executor", "progress"}
    text = run(command, "--help").out
    assert [name for name in names if f"--{name.replace('_', '-')} " not in text] == []


def test_betas_are_the_grid(run, car_store):
    run("control", car_store, "--features rbf:2 --gamma 0.9 --betas 3e-3,2e-3 --beta 1e-3 -o q.h5")
    assert st.load_model("q.h5").path.betas[1:].tolist() == [3e-3, 2e-3, 1e-3]


def test_env_chooses_by_rollouts(run):
    st.simulate("chain", episodes=10, output="chain.h5")
    assert run("control chain.h5 --gamma 0.9 --env chain -o q.h5").status == 0
    assert_same("q.h5", st.control("chain.h5", gamma=0.9, env="chain"))


def test_models_as_the_policy_and_the_warm_start(run, car_store, car_policy, car_values):
    run("solve", car_store, SMALL, "-o q.h5 --policy", car_policy)
    assert_same(
        "q.h5", st.solve(car_store, "rbf:2,4", gamma=0.9, beta_ratio=0.05, policy=car_policy)
    )
    assert run("solve", car_store, SMALL, "--json --warm-start", car_values).json["steps"] == 0


def test_summary(run, car_store):
    text = run("control", car_store, SMALL, "--profile -o q.h5").out
    lines, model = dict(line.split(maxsplit=1) for line in text.splitlines()), st.load_model("q.h5")
    assert lines["support"] == f"{len(model.support)} of 60 features"
    assert lines["converged"].startswith("yes" if model.converged else "no")
    assert lines["largest"].endswith(model.largest(1)[0][0])
    assert {"beta", "violation", "passes", "time", "start", "pivoting", "peak"} <= lines.keys()


def test_json_the_chosen_dictionary_and_diagnostics(run, car_store):
    result = run("solve", car_store, "--gamma 0.9 --beta-ratio 0.5 --json --profile").json
    assert result["violation"] <= 1e-8 and result["estimate"]["episodes"] > 1
    assert result["profile"]["peak_bytes"] > 1e7 and result["model"] is None
    text = run("solve", car_store, "--gamma 0.9 --beta-ratio 0.5 --no-diagnostics").out
    assert f"{result['features']} (chosen" in text and "start value" not in text


def test_notes_of_the_reader_and_the_solver_show_once(run):
    rows = [f"{e},{t / 7},1,{(t + 1) / 7}\n" for e in range(3) for t in range(5)]
    Path("log.csv").write_text("episode,x,reward,next_x\n" + "".join(rows))
    for _ in range(2):
        err = run("solve log.csv", SMALL).err
        assert err.count("note: no column says why episodes end") == 1
        assert err.count("note: no feature is correlated") == 1


def test_reading_options_reach_the_reader(run, car_log):
    assert run("solve", car_log, SMALL, "--state velocity --json").json["k"] == 6


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (HEADER + ROWS + "1,nan,0,1,0.3,0,0\n", SMALL, ["log.csv", "'x'", "NaN", "4"]),
        (HEADER + ROWS + "1,0.5,0,inf,0.3,0,0\n", SMALL, ["log.csv", "'reward'", "infinite", "4"]),
        (HEADER + "1,0.5,0\n" + ROWS, SMALL, ["log.csv", "2"]),
        ("", SMALL, ["log.csv", "empty"]),
        (HEADER, SMALL, ["log.csv", "no rows"]),
        (HEADER + ROWS, "--gamma 1.5", ["gamma is 1.5", "[0, 1]"]),
        (HEADER + ROWS, "--gamma -0.1", ["gamma is -0.1"]),
        (HEADER + ROWS, "--gamma nan", ["gamma is nan"]),
        (HEADER + ROWS, SMALL + " --beta 1", ["both beta and beta_ratio"]),
        (HEADER + ROWS, SMALL + " --memory lots", ["'lots' is not a size"]),
        (HEADER + ROWS, SMALL + " --method magic", ["'magic'", "lctd"]),
        (HEADER + ROWS, "--gamma 0.9 --features splines", ["splines"]),
        (HEADER + ROWS, SMALL + " --policy log.csv", ["log.csv is not a streamtd model"]),
        (HEADER + ROWS, SMALL + " --scheduler tcp://127.0.0.1:1", ["raw log", "streamtd ingest"]),
    ],
)
def test_bad_input_is_named_and_harms_nothing(run, car_values, content, options, words):
    Path("log.csv").write_text(content)
    shutil.copy(car_values, "model.h5")
    error = run("solve log.csv -o model.h5", options).error
    assert all(word in error for word in words), error
    assert Path("model.h5").read_bytes() == car_values.read_bytes()
    assert sorted(os.listdir()) == ["log.csv", "model.h5"]


def test_arrays_of_different_lengths(run):
    states = np.zeros((5, 2))
    np.savez("log.npz", observations=states, next_observations=states, rewards=np.ones(3))
    error = run("solve log.npz", SMALL).error
    assert "rewards" in error and "3" in error and "5" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o log.h5", "one of the inputs"),
        ("-o link.h5", "one of the inputs"),
        ("-o old.h5 --warm-start old.h5", "one of the inputs"),
        ("-o notes.txt", "not a streamtd model"),
        ("-o missing/model.h5", "folder that exists"),
        ("-o .", "not an ordinary file"),
        ("-o new.h5 --checkpoint new.h5", "both the model and the checkpoint"),
        ("--checkpoint notes.txt", "not a streamtd checkpoint"),
        ("--checkpoint missing/state", "folder that exists"),
    ],
)
def test_outputs_are_checked_first(run, car_store, car_values, monkeypatch, options, cause):
    shutil.copy(car_store, "log.h5")
    shutil.copy(car_values, "old.h5")
    os.link("log.h5", "link.h5")
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr("streamtd.learning.evaluation.solve", None)
    assert cause in run("solve log.h5", SMALL, options).error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_scheduler(run, car_store, car_values, monkeypatch):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        options = f"-o model.h5 --scheduler {cluster.scheduler_address}"
        assert run("solve", car_store, SMALL, options).status == 0
        assert cluster.scheduler.n_tasks > 0
    assert_same("model.h5", st.load_model(car_values))
    monkeypatch.setattr("streamtd.cli.solve._SECONDS_TO_CONNECT", 0.1)
    assert "cannot reach a Dask scheduler" in run("solve", car_store, SMALL, options).error
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in run("solve", car_store, SMALL, options).error


def test_progress_shows_on_a_terminal_only(run, car_store, monkeypatch):
    assert "pass " not in run("solve", car_store, SMALL).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "active, violation" in run("solve", car_store, SMALL).err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "streamtd", "solve", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "h5py", "pyarrow", "duckdb", "matplotlib", "rich"}

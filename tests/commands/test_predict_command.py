import csv
import io
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import streamtd as st

STATES = np.array([[-0.5, 0.01], [0.3, -0.02], [-1.0, 0.05]])
TABLE = "id,velocity,position\n" + "".join(f"a,{v},{x}\n" for x, v in STATES)


def rows(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_values_match_columns_by_name(run, car_values):
    Path("states.csv").write_text(TABLE)
    header, *values = rows(run("predict", car_values, "states.csv").out)
    assert header == ["value"]
    assert np.array(values, float)[:, 0] == pytest.approx(st.load_model(car_values).predict(STATES))


def test_actions_as_csv_and_parquet_over_several_files(run, car_policy):
    for name in "a.csv", "b.csv":
        Path(name).write_text(TABLE)
    run("predict", car_policy, "?.csv -o out.parquet")
    run("predict", car_policy, "?.csv -o out.csv")
    model, table = st.load_model(car_policy), parquet.read_table("out.parquet")
    header, *values = rows(Path("out.csv").read_text())
    assert header == table.column_names == ["action", "q_0", "q_1", "q_2"]
    expected = np.tile(np.c_[model.act(STATES), model.predict(STATES)], (2, 1))
    assert np.array(values, float) == pytest.approx(expected)
    assert np.column_stack(table.columns) == pytest.approx(expected)


def test_a_store_and_other_column_names(run, car_values, car_log, car_store):
    from_log = np.array(rows(run("predict", car_values, car_log).out)[1:], float)
    from_store = np.array(rows(run("predict", car_values, car_store).out)[1:], float)
    assert len(from_log) == 1200 and from_store == pytest.approx(from_log)
    Path("states.csv").write_text("v;x\n0,01;-0,5\n")
    text = run("predict", car_values, "states.csv --state x,v --delimiter ; --decimal ,").out
    assert float(rows(text)[1][0]) == pytest.approx(st.load_model(car_values).predict(STATES[0]))


@pytest.mark.parametrize(
    ("label", "written"),
    [("=1+1", "'=1+1"), ("@x", "'@x"), (" -A1", "' -A1"), ("-1", "-1"), ('a,"b"\nc', 'a,"b"\nc')],
)
def test_labels_stay_text_in_a_spreadsheet(run, car_policy, label, written):
    changes = {"actions": np.array([label, "y", "z"]), "intercepts": np.array([1e6, 0, 0])}
    replace(st.load_model(car_policy), **changes).save("q.h5")
    Path("states.csv").write_text(TABLE)
    header, first, *_ = rows(run("predict q.h5 states.csv").out)
    assert (header[1], first[0]) == (f"q_{label}", written)
    run("predict q.h5 states.csv -o out.parquet")
    assert parquet.read_table("out.parquet")["action"][0].as_py() == label


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("v.h5 a.csv -o a.csv", "one of the inputs"),
        ("v.h5 . -o a.csv", "one of the inputs"),
        ("v.h5 a.csv -o v.h5", "one of the inputs"),
        ("v.h5 a.csv -o notes.txt", "ends in .csv or .parquet"),
        ("v.h5 [ab].csv -o old.csv", "NaN"),
        ("v.h5 old.csv -o new.parquet", "'position' is missing"),
        ("a.csv a.csv -o old.csv", "not a streamtd model"),
    ],
)
def test_a_failure_harms_no_file(run, car_values, arguments, cause):
    shutil.copy(car_values, "v.h5")
    files = {
        "a.csv": TABLE,
        "b.csv": TABLE + "a,nan,0\n",
        "old.csv": "value\n1\n",
        "notes.txt": "x",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    assert cause in run("predict", arguments).error
    assert {name: Path(name).read_text() for name in os.listdir() if name != "v.h5"} == files
    assert Path("v.h5").read_bytes() == car_values.read_bytes()

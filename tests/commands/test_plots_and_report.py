import base64
import html
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import streamtd as st

NAMES = ["</title><script>alert(1)</script>", "$\\nosuch{$ & 速\x07"]
LABELS = np.array(["<img src=x onerror=alert(1)>", "_$\\x$"])
MAPS = {"Values", "Where the data is thin"}
CONTROL = {*MAPS, "Policy", "Weight paths", "Policy iteration"}


def log(dim, kind=np.asarray, rows=300):
    rng = np.random.default_rng(0)
    states, following = rng.random((2, rows, dim))
    return {
        "states": kind(states),
        "next_states": kind(following),
        "rewards": np.sin(5 * states[:, 0]) + states[:, -1],
        "actions": LABELS[rng.integers(2, size=rows)],
        "terminated": np.arange(rows) % 10 == 9,
    }


def pictures(path):
    """The text in each of a page's pictures, by its title."""
    found = re.findall(r'<h3>(.*)</h3>\s*<img src="[^,]*,([^"]*)"', Path(path).read_text("utf-8"))
    return {t: "".join(ElementTree.fromstring(base64.b64decode(s)).itertext()) for t, s in found}


def axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def hostile_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store = st.write_store(folder / "log.h5", log(2), columns=NAMES)
    model = st.control(store, "rbf:2,3", gamma=0.9)
    return st.report(replace(model, notes=[NAMES[0]]), folder / "report.html")


@pytest.mark.parametrize(
    ("learn", "data", "features", "keywords", "drawn"),
    [
        ("solve", log(1), "rbf:4", {"beta_ratio": None}, {*MAPS, "Weight paths", "Choice of β"}),
        ("solve", log(5), "identity", {"method": "lars", "beta_ratio": 0}, {*MAPS, "Weight paths"}),
        ("solve", log(2), "rbf:2", {"beta_ratio": 2, "method": "lars"}, MAPS),
        ("solve", log(3), "rbf:2", {"diagnostics": False}, {"Values"}),
        ("solve", log(300), "identity", {"beta_ratio": 0.5}, set()),
        ("solve", log(4, csr_array), "identity", {}, set()),
        ("control", log(3), "rbf:2", {}, CONTROL),
        (
            "control",
            log(1, lambda states: (5 * states).round()),
            "onehot",
            {},
            {*CONTROL, "Support for the policy"},
        ),
    ],
    ids=["1-D", "5-D", "empty", "no diagnostics", "wide", "sparse", "3-D Q", "discrete Q"],
)
def test_any_model_has_a_report(tmp_path, learn, data, features, keywords, drawn):
    keywords = {"gamma": 0.9, "beta_ratio": 0.1, "diagnostics": True} | keywords
    model = getattr(st, learn)(data, features, **keywords)
    page = st.report(model, tmp_path / "report.html")
    text = html.unescape(page.read_text("utf-8"))
    assert pictures(page).keys() == drawn
    assert f"{model.violation:.1e}" in text and all(name in text for name, _ in model.largest())
    assert ("on a slice" in text) == (model.state_dim > 2 and "Values" in drawn)
    assert model.estimate is None or f"{model.estimate['value']:.5g}" in text


def test_names_stay_text(hostile_page):
    page, drawn = hostile_page.read_text("utf-8"), pictures(hostile_page)
    assert "<script" not in page and "<img src=x" not in page and "&lt;script&gt;" in page
    assert all(place.startswith("data:") for place in re.findall(r'(?:src|href)="(.{5})', page))
    assert NAMES[0] in drawn["Values"] and "$\\nosuch{$ & 速\\x07" in drawn["Values"]
    assert all(f"action {label}" in drawn["Policy"] for label in LABELS)


def test_the_page_in_a_browser(hostile_page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("no chromium on PATH")
    # The page allows no script, so one beside it looks in through a phone-sized frame.
    shutil.copy(hostile_page, tmp_path / "report.html")
    (tmp_path / "probe.html").write_text("""<iframe src="report.html" width="380" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.title = [[...page.images].filter(image => image.naturalWidth).length,
            page.images.length, page.scripts.length, root.scrollWidth <= root.clientWidth]
        "></iframe>""")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path / 'browser'}", (tmp_path / "probe.html").as_uri()]
    done = subprocess.run([browser, *flags.split(), *places], capture_output=True, timeout=120)
    assert b"<title>7,7,0,true</title>" in done.stdout


def test_maps_show_the_model_the_right_way_round():
    model = st.control(log(3), "rbf:2,3", gamma=0.9, beta_ratio=0.05)
    view = {"columns": ["x2", 0], "box": [(0, 1), (0.2, 0.4)], "at": [0, 0.7, 0]}
    values = st.plots.values(model, axes(), **view).images[0].get_array()
    ax = st.plots.policy(model, axes(), **view)
    up, across = (np.indices(values.shape).reshape(2, -1) + 0.5) / len(values)
    states = np.c_[0.2 + 0.2 * up, np.full_like(up, 0.7), across]
    np.testing.assert_allclose(values.ravel(), model.predict(states).max(axis=1))
    assert (model.actions[ax.images[0].get_array().ravel()] == model.act(states)).all()
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.axis()) == ("x2", "x0", (0, 1, 0.2, 0.4))
    with pytest.raises(ValueError, match="no column 'y'"):
        st.plots.values(model, axes(), columns=["y"])


def test_discrete_states_are_drawn_at_whole_numbers():
    data = log(1, lambda states: (5 * states).round())
    model = st.solve(data, "onehot", gamma=0.5, beta_ratio=0.01, diagnostics=True)
    places, values = st.plots.values(model, axes()).lines[0].get_data()
    assert places.tolist() == [0, 1, 2, 3, 4, 5] and values == pytest.approx(model.predict(places))
    counts, edges, _ = st.plots.coverage(model, axes()).patches[0].get_data()
    assert counts.tolist() == np.histogram(data["states"], edges)[0].tolist()


def test_curves_show_the_models_numbers(car_policy, car_values):
    model = st.load_model(car_policy)
    largest = model.support[np.abs(model.coefficients).argmax()]
    first_named = next(
        line for line in st.plots.weight_paths(model, axes()).lines if line.get_marker() == "."
    )
    assert np.ravel(first_named.get_ydata()) == pytest.approx(
        model.path.weights.toarray()[:, largest]
    )
    bars = st.plots.weights(model, axes(), count=3).patches
    assert [bar.get_width() for bar in bars] == [weight for _, weight in model.largest(3)]
    with pytest.raises(st.plots.NothingToPlotError, match="state values only"):
        st.plots.policy(st.load_model(car_values), axes())


def test_report_command(run, car_values, monkeypatch):
    shutil.copy(car_values, "v.h5")
    assert run("report v.h5").status == 0 and "Values" in pictures("v.html")
    assert "ends in .html" in run("report v.h5 -o v.h5").error
    assert "no file w.h5" in run("report w.h5").error
    assert Path("v.h5").read_bytes() == car_values.read_bytes()
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert 'pip install ".[plot]"' in run("report v.h5").error

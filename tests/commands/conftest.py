import json
from pathlib import Path
from typing import NamedTuple

import pytest

import streamtd as st
from streamtd.cli.main import main

LOG = Path(__file__).parents[2] / "data/mountain_car.csv"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status == 1 and "Traceback" not in self.err
        return self.err.partition("error: ")[2]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in this process and an empty folder. Text is split at spaces; paths are not."""
    monkeypatch.chdir(tmp_path)

    def command(*parts):
        words = [w for part in parts for w in (part.split() if type(part) is str else [str(part)])]
        with pytest.raises(SystemExit) as stop:
            main(words)
        return Outcome(stop.value.code, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def car_log(tmp_path_factory):
    """The start of the mountain-car log."""
    path = tmp_path_factory.mktemp("car") / "car.csv"
    path.write_text("".join(LOG.read_text().splitlines(keepends=True)[:1201]))
    return path


@pytest.fixture(scope="session")
def car_store(car_log):
    return st.ingest(car_log, car_log.with_suffix(".h5")).path


@pytest.fixture(scope="session")
def car_values(car_store):
    path = car_store.with_name("values.h5")
    st.solve(car_store, "rbf:2,4", gamma=0.9, beta_ratio=0.05).save(path)
    return path


@pytest.fixture(scope="session")
def car_policy(car_store):
    path = car_store.with_name("policy.h5")
    st.control(car_store, "rbf:2,4", gamma=0.9, beta_ratio=0.02, diagnostics=True).save(path)
    return path

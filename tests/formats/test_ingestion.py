"""Many files, appending, shards, and the two commands."""

import json
import signal
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from logs import assert_holds, contents, episodes, flat, save_csv, step_rows, transition_rows

import streamtd as st
from streamtd.cli import reading
from streamtd.cli.main import main
from streamtd.formats import ReadOptions
from streamtd.ingestion import as_stores

LOG, OTHER = episodes(), episodes(seed=1)


@pytest.fixture
def log(tmp_path):
    return save_csv(tmp_path / "log.csv", transition_rows(LOG))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return call


def reordered(rows):
    return [dict(reversed(row.items())) for row in rows]


@pytest.mark.parametrize("source", ["", "*.csv", "**/part_*"])
def test_files_are_read_in_numeric_order_with_episodes_apart(tmp_path, out, source):
    for number, episode in enumerate(LOG):
        rows = step_rows([episode])
        save_csv(tmp_path / f"part_{number}.csv", reordered(rows) if number % 2 else rows)
    (tmp_path / "README.md").write_text("Not a log")
    for _ in range(2):  # the second time, the store lies among the logs
        store = st.ingest(tmp_path / source, out, overwrite=True)
        assert_holds(store, LOG)
    assert len(store.provenance[0]["sources"]) == len(LOG)


def test_files_must_agree(log, out):
    other = log.with_name("other.csv")
    for header, pattern in (
        ("x,z,a,r,next_x,next_z", "state columns"),
        ("x,y,b,r,next_x,next_y", "no actions"),
    ):
        other.write_text(f"{header}\n1,2,3,4,5,6\n")
        with pytest.raises(st.DataError, match=f"other.csv: .*{pattern}"):
            st.ingest([log, other], out)


def test_append_matches_columns_by_name(log, out):
    st.ingest(log, out)
    store = st.ingest(
        save_csv(log, reordered(transition_rows(OTHER))), out, append=True, step="step"
    )
    assert_holds(store, LOG + OTHER)
    assert [entry["options"] for entry in store.provenance] == [{}, {"step": "step"}]


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_failure_leaves_the_old_store(log, out, mode):
    st.ingest(log, out)
    before = out.read_bytes()
    bad = save_csv(log.with_name("bad.csv"), [transition_rows(LOG)[0] | {"reward": "nan"}])
    with pytest.raises(st.DataError, match=r"bad\.csv, line 2"):
        st.ingest([log, bad], out, **{mode: True})
    assert out.read_bytes() == before
    assert len(list(out.parent.iterdir())) == 3


def test_outputs_are_protected(log, out):
    st.ingest(log, out)
    with pytest.raises(st.DataError, match="--overwrite"):
        st.ingest(log, out)
    link = log.with_name("link.h5")
    link.symlink_to(log)
    with pytest.raises(st.DataError, match="one of the inputs"):
        st.ingest(log, link, overwrite=True)
    with pytest.raises(st.DataError, match="is a streamtd store"):
        st.ingest(out, log.with_name("new.h5"))


def test_shards_split_at_episode_ends(log, out, any_chunks):
    shards = st.ingest(log, out, shard_size=400)
    assert [str(shard.path)[-12:] for shard in shards[:2]] == ["run-00000.h5", "run-00001.h5"]
    assert sum(shard.summary["episodes"] for shard in shards) == len(LOG)
    np.testing.assert_array_equal(contents(*shards)["states"], flat(LOG)["states"])
    assert len({shard.provenance[0]["family"] for shard in shards}) == 1
    with pytest.raises(st.DataError, match="--overwrite"):
        st.ingest(log, out, shard_size="1GB")
    assert len(st.ingest(log, out, shard_size="1GB", overwrite=True)) == 1
    assert len(list(out.parent.glob("run*"))) == 1


def test_shards_are_all_or_nothing(log, out, any_chunks):
    rows = transition_rows(LOG)
    rows[-1]["x"] = "nan"
    with pytest.raises(st.DataError, match="line 41"):
        st.ingest(save_csv(log, rows), out, shard_size=400)
    assert list(out.parent.iterdir()) == [log]


def test_raw_files_stand_in_for_a_store(log, out):
    with as_stores([log]) as (temporary,):
        assert_holds(temporary, LOG)
    assert not out.parent.joinpath(temporary.path).exists()
    shards = st.ingest(log, out, shard_size=400)
    with as_stores(str(out.parent / "run-*.h5")) as stores:
        assert list(map(len, stores)) == list(map(len, shards))
    with pytest.raises(ValueError, match="--step-limit"), as_stores(shards[0].path, step_limit=5):
        pass
    with pytest.raises(st.DataError, match="only stores"), as_stores([shards[0].path, log]):
        pass


@pytest.mark.parametrize("options", [{"stat": "x"}, {"step_limit": 0}, {"done_means": "yes"}])
def test_bad_options(log, options):
    with pytest.raises(ValueError, match=next(iter(options)).replace("_", "-")):
        st.inspect(log, **options)


def test_the_command_line_has_every_reading_option():
    assert list(reading.READ_OPTIONS) == [field.name for field in fields(ReadOptions)]


def test_ingest_prints_what_inspect_does(run, log, out):
    status, shown, _ = run("inspect", log, "--state", "y", "--state", "x")
    assert status == 0 and "y, x" in shown and not out.exists()
    assert run("ingest", log, "-o", out, "--state", "y,x")[1].startswith(shown)
    summary = json.loads(run("ingest", log, "-o", out, "--overwrite", "--json")[1])
    assert {key: summary[key] for key in st.open_store(out).summary} == pytest.approx(
        st.open_store(out).summary
    )


def test_errors_and_names_reach_the_terminal_as_text(run, log):
    log.write_text("s,r,sp,[red]\x1b[2J\n1,2,3,4\n")
    assert r"[red]\x1b[2J" in run("inspect", log)[1]
    status, shown, error = run("inspect", log.with_name("\x1b[2J.csv"), "--json")
    assert (status, shown) == (1, "")
    assert error.startswith("error: ") and "\x1b" not in error


def test_ctrl_c_is_a_clean_exit(run, log, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("streamtd.ingestion.inspect", interrupt)
    status, _, error = run("inspect", log)
    assert (status, error.strip()) == (130, "interrupted")


def test_help_imports_nothing_heavy():
    code = "import sys, streamtd.cli.main; print({'numpy', 'h5py', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


KILLED = """
import os, signal, sys
import streamtd as st
from streamtd.store.catalog import Tally

def add(self, block, add=Tally.add, blocks=[]):
    blocks.append(block)
    if len(blocks) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    add(self, block)

Tally.add = add
st.ingest(sys.argv[1], sys.argv[2], **{sys.argv[3]: True}, shard_size=int(sys.argv[4]) or None)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
@pytest.mark.parametrize(("mode", "size"), [("overwrite", 0), ("append", 0), ("overwrite", 400)])
def test_a_kill_leaves_the_old_stores(tmp_path, out, mode, size):
    old, new = tmp_path / "old.npz", tmp_path / "new.npz"
    np.savez(old, **flat(LOG))
    np.savez(new, **flat(episodes([70_000] * 3)))
    st.ingest(old, out, shard_size=size or None)
    before = {path: path.read_bytes() for path in tmp_path.glob("run*")}
    killed = subprocess.run([sys.executable, "-c", KILLED, new, out, mode, str(size)])
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*.tmp")), "the kill came before any writing"
    assert {path: path.read_bytes() for path in tmp_path.glob("run*")} == before
    st.ingest(old, out, shard_size=size or None, **{mode: True})
    stores = map(st.open_store, tmp_path.glob("run*"))
    assert sum(map(len, stores)) == len(flat(LOG)["rewards"]) * (1 + (mode == "append"))

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import streamtd as st
from streamtd.cli.interrupts import interruptible

OPTIONS = "--features rbf:2,4 --gamma 0.9 --beta-ratio 0.02"
CHECKPOINT = Path("q.h5.checkpoint")
# Slow passes stand in for a long log, so that the signal lands in mid-solve on any machine.
SLOWED = """
import signal, time
from streamtd.cli.main import main
from streamtd.passes.runner import Runner
signal.signal(signal.SIGINT, signal.default_int_handler)
run = Runner.run
Runner.run = lambda *arguments: time.sleep(0.1) or run(*arguments)
main()
"""


def stop_midway(store, how):
    """Stop a command after its first save: its exit status, its stderr, and the seconds taken."""
    command = [sys.executable, "-c", SLOWED, "control", store, *OPTIONS.split(), "-o", "q.h5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not CHECKPOINT.exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            process.send_signal(how)
            sent = time.monotonic()
            err = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    return process.returncode, err, time.monotonic() - sent


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_solve_goes_on_to_the_same_answer(run, car_store, car_policy, name):
    status, err, seconds = stop_midway(car_store, getattr(signal, name))
    if name != "SIGKILL":
        assert status == 130 and "--resume" in err and "Traceback" not in err
        assert seconds < 5
    assert not Path("q.h5").exists()

    saved, command = CHECKPOINT.read_bytes(), ("control", car_store, OPTIONS, "-o q.h5")
    assert "add --resume" in run(*command).error
    assert "trace changed" in run(*command, "--resume --trace 0.5").error
    assert CHECKPOINT.read_bytes() == saved

    assert "note: resumed after" in run(*command, "--resume").err
    resumed, whole = st.load_model("q.h5"), st.load_model(car_policy)
    np.testing.assert_allclose(resumed.weights, whole.weights, rtol=1e-9)
    assert resumed.passes < whole.passes and not CHECKPOINT.exists()


def test_without_an_output_each_problem_has_its_own_checkpoint(run, car_log, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("streamtd.learning.session.Session.model", interrupt)
        assert run("solve", car_log, OPTIONS).status == 130
    (left,) = Path().iterdir()
    assert run("solve", car_log, OPTIONS, "--trace 0.5").status == 0
    assert left.name in run("solve", car_log, OPTIONS).error
    assert "resumed after" in run("solve", car_log, OPTIONS, "--resume --memory 8MB").err
    assert not left.exists()


def test_resume_with_nothing_saved_starts_afresh(run, car_store):
    outcome = run("solve", car_store, OPTIONS, "--resume")
    assert outcome.status == 0 and "starts afresh" in outcome.err


def test_a_read_only_folder_fails_only_a_checkpoint_that_was_asked_for(run, car_store, monkeypatch):
    def refuse(**_):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    outcome = run("solve", car_store, OPTIONS)
    assert outcome.status == 0 and "no checkpoint is kept" in outcome.err
    assert "Permission denied" in run("solve", car_store, OPTIONS, "--checkpoint state").error


def test_a_signal_in_a_finaliser_is_not_lost():
    class Dying:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt), interruptible():
        Dying()
        for _ in range(1000):
            time.sleep(0.01)


def test_a_signal_in_a_callback_from_llvm_waits_for_its_end():
    callback = {"__name__": "llvmlite.binding.executionengine", "signal": signal}
    with pytest.raises(KeyboardInterrupt), interruptible():
        exec("signal.raise_signal(signal.SIGTERM); finished = True", callback)
        for _ in range(1000):
            time.sleep(0.01)
    assert callback["finished"]

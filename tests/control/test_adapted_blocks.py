"""A block of A that is mended for a new policy, and not built again."""

import pickle

import numpy as np
import pytest
from control_cases import GAMMA, assert_same, greedy_violation, small_log
from oracle import Dense
from scipy.sparse import csr_array

import streamtd as st
from streamtd.learning.session import open_session
from streamtd.passes import problem as problems
from streamtd.passes.policies import FirstAction, FunctionPolicy
from streamtd.passes.runner import Runner
from streamtd.settings import Settings
from streamtd.store.log import Log


@pytest.mark.parametrize("threshold", [-9, 0.0, 0.9, 1], ids="{} to 1".format)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_the_block_is_that_of_the_new_policy(threshold, intercept, layout):
    log = small_log(m=300, k=5, weighted=True)
    stored = log | {key: layout(log[key]) for key in ("states", "next_states")}

    def choose(states, above):
        return 2 * (csr_array(states).toarray()[:, 0] > above)

    old, new = (FunctionPolicy(lambda s, x=x: choose(s, x)) for x in (threshold, 1))
    settings = Settings(gamma=GAMMA, intercept=intercept)
    with open_session(Log(stored), "identity", settings, "lcmpi", FirstAction(), {}) as session:
        session.calibrate("all")
        before = session.problem.under(old).extend(None, np.arange(15))
        block = session.problem.under(new).adapted(before)
    chances = np.eye(3)[choose(log["next_states"], 1)]
    a, b = Dense(log, GAMMA, intercept=intercept, chances=chances).reduced()
    np.testing.assert_allclose(block.matrix[0], a, atol=1e-12)
    np.testing.assert_allclose(block.b[0], b, atol=1e-12)


def test_a_block_with_no_features_follows_a_policy_that_reads_no_states():
    log, settings = small_log(), Settings(gamma=GAMMA)
    with open_session(Log(log), "identity", settings, "lcmpi", FirstAction(), {}) as session:
        problem = session.problem
        last = problem.under(problem.greedy(problems.NONE, np.zeros(0), np.arange(3.0)))
        block = last.adapted(problem.extend(None, problems.NONE))
    dense = Dense(log, GAMMA, chances=np.eye(3)[np.full(120, 2)])
    np.testing.assert_allclose(block.base[0], np.linalg.solve(dense.A[-3:, -3:], dense.b[-3:]))


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("features", ["identity", "identity+fourier:1+rbf:64@0"])
def test_control_gives_the_same_answer_and_scores(monkeypatch, features, shared):
    log = small_log(m=2400, k=3)
    keywords = {"gamma": GAMMA, "betas": [0.3, 0.03, 0.01], "l2": 0.01, "shared": shared}
    monkeypatch.setattr("streamtd.solvers.folds.SLACK", 0.0)
    monkeypatch.setattr("streamtd.solvers.folds.SMALL", 10**6)
    monkeypatch.setattr(problems, "_WORTH_ADAPTING", np.inf)
    rebuilt, run, jobs = st.control(log, features, **keywords), Runner.run, set()

    def as_on_a_cluster(self, job):
        jobs.add(type(job).__name__)
        return run(self, pickle.loads(pickle.dumps(job)))

    monkeypatch.setattr(problems, "_WORTH_ADAPTING", 0)
    monkeypatch.setattr(Runner, "run", as_on_a_cluster)
    adapted = st.control(log, features, memory="1MB", threads=3, **keywords)
    assert "PolicyChange" in jobs
    assert_same(adapted, rebuilt)
    for name, column in rebuilt.tables["selection"].items():
        np.testing.assert_allclose(adapted.tables["selection"][name], column, rtol=1e-6)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_an_interrupted_run_resumes_to_the_same_answer(monkeypatch, tmp_path, share):
    monkeypatch.setattr(problems, "_WORTH_ADAPTING", 0)
    log, checkpoint = small_log(m=300, k=8), tmp_path / "run.checkpoint"
    whole = st.control(log, "identity", gamma=GAMMA)

    def interrupt(progress):
        if progress.passes > share * whole.passes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        st.control(log, "identity", gamma=GAMMA, checkpoint=checkpoint, progress=interrupt)
    assert_same(st.control(log, "identity", gamma=GAMMA, checkpoint=checkpoint), whole)
    assert greedy_violation(log, whole) < 1e-8

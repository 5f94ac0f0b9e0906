"""Names that people give their columns: each is understood, asked about or pointed out."""

import numpy as np
import pytest
from logs import (
    LIMIT,
    assert_holds,
    assert_refused,
    episodes,
    flat,
    ingested,
    save_csv,
    step_rows,
    transition_rows,
    without,
)

import streamtd as st

LOG = episodes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def renamed(rows, **names):
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


def saved_as(folder, state, next_state):
    np.savez(folder / "log.npz", **renamed([flat(LOG)], states=state, next_states=next_state)[0])
    return folder / "log.npz"


@pytest.mark.parametrize(
    "names",
    [
        "s s_",
        "states states_",
        "current_state next_state",
        "old_state new_state",
        "state_before state_after",
        "state nxt_state",
    ],
)
def test_names_of_the_next_state(tmp_path, names):
    assert_holds(ingested(saved_as(tmp_path, *names.split())), LOG)


@pytest.mark.parametrize("names", ["prev_obs obs", "last_state state", "obs obs_n", "obs n_obs"])
def test_a_second_state_is_asked_about(tmp_path, names):
    state, next_state = names.split()
    path = saved_as(tmp_path, state, next_state)
    assert_refused(path, f"--state '{state}' --next-state '{next_state}'")
    assert_holds(ingested(path, state=state, next_state=next_state), LOG)


def test_bookkeeping_is_never_state(path):
    extra = "iteration epoch uid icustayid walltime ts total_timesteps ...1 level_0 pscore frame"
    rows = [row | dict.fromkeys(extra.split(), n) for n, row in enumerate(step_rows(LOG))]
    assert_holds(ingested(save_csv(path, rows)), LOG)


@pytest.mark.parametrize("name", ["q_0", "legal_actions"])
def test_the_agents_columns_are_not_state_for_having_a_next(tmp_path, name):
    extra = dict.fromkeys((name, f"next_{name}"), flat(LOG)["rewards"])
    np.savez(tmp_path / "log.npz", **flat(LOG), **extra)
    assert_holds(ingested(tmp_path / "log.npz"), LOG)


def test_an_estimate_is_not_state(path):
    rows = [row | {"state_value": 0.5} for row in step_rows(LOG)]
    assert_holds(ingested(save_csv(path, renamed(rows, x="state_x", y="state_y"))), LOG)


@pytest.mark.parametrize("names", ["row col", "portfolio_value new_orders", "obs.value obs.y"])
def test_measurements_with_a_bookkeeping_word_are_state(path, names):
    x, y = names.split()
    assert_holds(ingested(save_csv(path, renamed(step_rows(LOG), x=x, y=y))), LOG)


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        (renamed(step_rows(LOG), x="q1"), "q1"),
        (renamed(transition_rows(LOG), x="wait_time", next_x="next_wait_time"), "wait_time"),
    ],
)
def test_a_doubtful_column_is_pointed_out(path, rows, name):
    notes = st.inspect(save_csv(path, rows))["notes"]
    assert notes == [f"'{name}' is not in the state; to add it, use --state"]


def test_next_states_that_never_follow_are_pointed_out(path):
    rows = renamed(transition_rows(LOG), next_x="next_y", next_y="next_x")
    assert "most next states are not" in st.inspect(save_csv(path, rows))["notes"][0]


def test_dates_that_cannot_order_rows_are_pointed_out(path):
    rows = [row | {"date": f"01/0{row['step'] + 1}/2024"} for row in step_rows(LOG)]
    (note,) = st.inspect(save_csv(path, without(rows, "step")))["notes"]
    assert note.startswith("'date' is neither")


def test_d_is_done_beside_a_and_r(path):
    rows = [row | {"d": row["terminated"] | row["truncated"]} for row in transition_rows(LOG)]
    save_csv(path, renamed(without(rows, "terminated", "truncated"), action="a", reward="r"))
    assert_refused(path, "'d' does not say")
    assert_holds(ingested(path, step_limit=LIMIT), LOG)


def test_episodes_interleaved_under_an_unusual_id(path):
    rows = sorted(step_rows(LOG), key=lambda row: row["step"])
    save_csv(path, renamed(without(rows, "step"), episode="match_id"))
    assert_refused(path, "--episode 'match_id'", action_row="leaving")
    assert_holds(ingested(path, episode="match_id"), LOG)


def test_more_users_than_rows_in_a_chunk(path, any_chunks):
    rows = sorted(step_rows(LOG), key=lambda row: row["step"])
    save_csv(path, renamed(without(rows, "step"), episode="user_id"))
    assert_holds(ingested(path, action_row="leaving"), LOG)

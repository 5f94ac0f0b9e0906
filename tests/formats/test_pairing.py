"""Rows are paired within episodes, and ends are settled, wherever chunks begin and end."""

import random
from itertools import pairwise

import numpy as np
import pytest
from logs import (
    LIMIT,
    assert_holds,
    assert_refused,
    contents,
    episodes,
    ingested,
    save_csv,
    step_rows,
    transition_rows,
    without,
    without_final_states,
)

import streamtd as st

LOG = episodes()
SIDES = [("leaving", "leaving"), ("arriving", "arriving"), ("leaving", "arriving")]


@pytest.fixture
def path(tmp_path, any_chunks):
    return tmp_path / "log.csv"


def with_done(rows):
    rows = [row | {"done": row["terminated"] or row["truncated"]} for row in rows]
    return without(rows, "terminated", "truncated")


@pytest.mark.parametrize("dropped", [(), ("step",), ("episode",), ("episode", "step")])
def test_one_transition_a_row(path, dropped):
    assert_holds(ingested(save_csv(path, without(transition_rows(LOG), *dropped))), LOG)


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("dropped", [(), ("episode",), ("episode", "step")])
def test_blanks_show_which_row_holds_the_action(path, sides, dropped):
    assert_holds(ingested(save_csv(path, without(step_rows(LOG, *sides), *dropped))), LOG)


@pytest.mark.parametrize("sides", SIDES)
def test_a_step_limit_settles_ends_that_have_no_flags(path, sides):
    save_csv(path, without(step_rows(LOG, *sides), "terminated", "truncated"))
    assert "5 of 12 episodes end at exactly 5 steps" in st.inspect(path)["notes"][0]
    assert st.inspect(path)["terminated"] == 0
    assert_holds(ingested(path, step_limit=LIMIT), LOG)


def test_without_blanks_the_user_says_which_row_holds_the_action(path):
    save_csv(path, step_rows(LOG, "arriving", "arriving", blank=0))
    assert_refused(path, "--action-row leaving .* --action-row arriving")
    assert_holds(ingested(path, action_row="arriving"), LOG)


def test_a_stray_blank_does_not_show_which_row_holds_the_action(path):
    rows = step_rows(LOG, "arriving", "arriving", blank=0)
    rows[-1]["reward"] = ""
    assert_refused(save_csv(path, rows), "--action-row")


def test_a_blank_does_not_split_one_long_episode(path):
    path.write_text("x,reward\n1,1\n2,\n3,1\n4,\n")
    assert_refused(path, "line 3: column 'reward' is blank", episode="none")


def test_a_reward_beside_a_blank_action_is_not_lost(path):
    rows = step_rows(LOG, "leaving", "arriving")
    save_csv(
        path,
        [
            row | {"reward": 0, "terminated": 0, "truncated": 0} if not row["step"] else row
            for row in rows
        ],
    )
    assert_refused(path, "line 7: .*--reward-row arriving")
    assert_holds(ingested(path, reward_row="arriving"), LOG)


def test_a_last_row_with_no_next_state_is_kept_only_if_it_terminated(path):
    save_csv(path, without(transition_rows(LOG), "next_x", "next_y"))
    summary = st.inspect(path, action_row="leaving")
    assert summary["dropped"] == {"last row, with no next state": 5}
    assert summary["kept"] == {"terminated, with no next state": 7}
    assert_holds(ingested(path, action_row="leaving"), without_final_states(LOG))


def test_blank_next_states_on_last_rows(path):
    rows = transition_rows(LOG)
    for row in rows:
        if row["terminated"] or row["truncated"]:
            row |= {"next_x": "", "next_y": ""}
    assert_holds(ingested(save_csv(path, rows)), without_final_states(LOG))


@pytest.mark.parametrize("make", [transition_rows, step_rows])
@pytest.mark.parametrize("label", ["{}", "{}.0", "episode_{}", "90071992547409{:02}"])
def test_shuffled_rows_are_sorted_by_episode_and_step(path, make, label):
    rows = [row | {"episode": label.format(row["episode"])} for row in make(LOG)]
    random.Random(0).shuffle(rows)
    assert_holds(ingested(save_csv(path, rows)), LOG)


def test_a_row_without_a_step_cannot_be_sorted(path):
    rows = step_rows(LOG)[::-1]
    rows[3]["step"] = ""
    assert_refused(save_csv(path, rows), "line 5: column 'step' is blank")


def test_interleaved_episodes_without_a_step_column(path):
    rows = sorted(step_rows(LOG), key=lambda row: row["step"])
    assert_holds(ingested(save_csv(path, without(rows, "step"))), LOG)


def test_shuffled_steps_with_nothing_to_order_them(path):
    rows = without(transition_rows(LOG), "step", "next_x", "next_y")
    random.Random(0).shuffle(rows)
    assert_refused(save_csv(path, rows), "seem shuffled", action_row="leaving")


def test_a_limit_splits_an_arriving_log_that_has_no_ids(path):
    rows = without(step_rows(LOG, "arriving", "arriving", blank=0), "episode", "step", "truncated")
    assert_refused(save_csv(path, rows), "nothing marks time limits", action_row="arriving")
    assert_holds(ingested(path, action_row="arriving", step_limit=LIMIT), LOG)


def test_environments_that_each_number_their_episodes(tmp_path):
    a, b = ([row | {"env_id": env} for row in step_rows(LOG)] for env in (0, 1))
    rows = [row for pair in zip(a, b) for row in pair]
    for dropped in ((), ("episode",)):
        assert_holds(ingested(save_csv(tmp_path / "log.csv", without(rows, *dropped))), LOG + LOG)


def test_two_runs_that_reuse_ids_are_not_joined(tmp_path):
    path = save_csv(tmp_path / "log.csv", step_rows(LOG) * 2)
    assert_refused(path, "'step' is 0 twice in one episode.*--episode")
    rows = without(transition_rows(LOG) * 2, "step", "next_x", "next_y", "terminated", "truncated")
    assert_refused(save_csv(path, rows), "id comes back", action_row="leaving")


@pytest.mark.parametrize("missing", [1, 2])
def test_rows_are_not_paired_across_a_gap(path, missing):
    log = episodes([6])
    rows = step_rows(log)
    del rows[missing]
    found = contents(ingested(save_csv(path, rows)))
    kept = [t for t in range(6) if t not in (missing - 1, missing)]
    np.testing.assert_array_equal(found["states"], log[0].observations[kept])
    np.testing.assert_array_equal(found["next_states"], log[0].observations[np.add(kept, 1)])
    assert st.inspect(path)["dropped"] == {"before a gap in the steps": 1}


def test_done_is_never_guessed(path):
    save_csv(path, with_done(transition_rows(LOG)))
    assert_refused(
        path, "5 of 12 episodes end at exactly 5 steps; pass --step-limit 5.*--done-means"
    )
    assert_refused(path, "line 6: .*past --step-limit 4", step_limit=4)
    assert_holds(ingested(path, step_limit=LIMIT), LOG)
    for meaning in ("terminated", "truncated"):
        assert ingested(path, done_means=meaning).summary[meaning] == 12


@pytest.mark.parametrize("other", ["terminated", "truncated"])
def test_done_beside_one_other_flag_needs_no_option(path, other):
    rows = transition_rows(LOG)
    rows = [done | {other: row[other]} for row, done in zip(rows, with_done(rows))]
    assert_holds(ingested(save_csv(path, rows)), LOG)


def test_the_limit_is_seen_in_an_episode_whose_start_is_missing(path):
    save_csv(path, with_done(transition_rows(LOG))[2:])
    assert ingested(path, step_limit=LIMIT).summary["truncated"] == 5


def test_a_shuffled_buffer_cannot_be_counted_for_a_limit(path):
    rows = without(with_done(transition_rows(LOG)), "episode", "step")
    random.Random(0).shuffle(rows)
    assert_refused(save_csv(path, rows), "cannot be counted", step_limit=LIMIT)


def test_a_chain_break_is_a_boundary_but_not_a_termination(path):
    save_csv(path, without(transition_rows(LOG), "episode", "step", "terminated", "truncated"))
    summary = st.inspect(path)
    assert (summary["episodes"], summary["terminated"], summary["chain_breaks"]) == (12, 0, 11)


def test_a_step_log_with_no_sign_of_its_episodes_is_refused(path):
    rows = without(transition_rows(episodes([5, 5])), "episode", "step", "next_x", "next_y")
    save_csv(path, without(rows, "terminated", "truncated"))
    assert_refused(path, "nothing shows where its episodes end", action_row="leaving")
    assert len(ingested(path, action_row="leaving", step_limit=5)) == 8
    assert len(ingested(path, action_row="leaving", episode="none")) == 9


def with_reset_rows(log):
    rows = transition_rows(log)
    for row, following in zip(rows, [*rows[1:], None]):
        yield row
        if following and (row["terminated"] or row["truncated"]):
            final = {"x": row["next_x"], "y": row["next_y"], "reward": 0}
            reset = {"next_x": following["x"], "next_y": following["y"]}
            yield following | final | reset | {"terminated": 0, "truncated": 0}


@pytest.mark.parametrize("dropped", [("step",), ("episode", "step")])
def test_next_step_reset_rows_are_dropped(path, dropped):
    save_csv(path, without(with_reset_rows(LOG), *dropped))
    assert st.inspect(path)["dropped"] == {"added by an automatic reset": 11}
    assert_holds(ingested(path), LOG)


@pytest.mark.parametrize("dropped", [("step",), ("episode", "step")])
def test_reset_rows_of_interleaved_environments_are_dropped(path, dropped):
    envs = [
        [row | {"episode": 2 * row["episode"] + env} for row in with_reset_rows(episodes(seed=env))]
        for env in (0, 1)
    ]
    save_csv(path, without([row for pair in zip(*envs) for row in pair], *dropped))
    rewards = contents(ingested(path))["rewards"]
    assert len(rewards) == 80 and rewards.all()


def test_reset_rows_among_zero_rewards_are_asked_about(path):
    rows = [row | {"reward": 0} for row in without(with_reset_rows(LOG), "episode", "step")]
    assert_refused(save_csv(path, rows), "--autoreset next-step")
    assert len(ingested(path, autoreset="next-step")) == sum(map(len, LOG))


def test_reset_rows_in_a_step_log_give_the_final_states(path):
    log = [*LOG, *episodes([2], seed=1)]
    save_csv(path, without(with_reset_rows(log), "episode", "step", "next_x", "next_y"))
    assert_refused(path, "--autoreset next-step", action_row="leaving")
    assert_holds(ingested(path, action_row="leaving", autoreset="next-step"), log)


def test_same_step_resets_do_not_become_next_states(path):
    rows = transition_rows(LOG)
    for row, following in pairwise(rows):
        row |= {"next_x": following["x"], "next_y": following["y"]}
    assert_refused(save_csv(path, rows), "--autoreset same-step")
    assert_holds(ingested(path, autoreset="same-step"), without_final_states(LOG))


@pytest.mark.parametrize("make", [transition_rows, step_rows])
@pytest.mark.parametrize("column", ["x", "reward", "action", "terminated", "episode"])
def test_a_blank_in_the_last_episode_is_named(path, make, column):
    rows = make(LOG)
    rows[-3][column] = ""
    assert_refused(save_csv(path, rows), f"line {len(rows) - 1}: .*'{column}'.* blank")


def test_ends_that_are_not_truncated_can_be_settled(path):
    save_csv(path, without(transition_rows(LOG), "terminated"))
    assert "none counts as terminated" in st.inspect(path)["notes"][0]
    assert_holds(ingested(path, done_means="terminated"), LOG)


def test_irregular_gaps_are_not_a_stride(tmp_path):
    rows = [{"episode": 0, "step": t, "x": t, "reward": 1} for t in (0, 2, 5, 9, 14, 20)]
    assert_refused(save_csv(tmp_path / "log.csv", rows), "gap in the steps", action_row="leaving")

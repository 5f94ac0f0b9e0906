"""CSV as people save it gives the clean file's store, or a message with the cause."""

import gzip
import re

import numpy as np
import pytest
from logs import (
    assert_holds,
    assert_refused,
    contents,
    episodes,
    flat,
    ingested,
    save_csv,
    step_rows,
    transition_rows,
    without,
)

import streamtd as st
from streamtd.formats import read_states
from streamtd.formats.layouts import delimited, text

LOG = episodes()


def each_line(change):
    return lambda table: "".join(change(line) + "\n" for line in table.splitlines())


def after_line_3(line):
    return lambda table: re.sub(r"\A((.*\n){3})", lambda head: head[1] + line + "\n", table)


def flags_as(true, false):
    words = {"1": true, "0": false}
    return each_line(
        lambda line: re.sub(r"(\d),(\d)$", lambda m: f"{words[m[1]]},{words[m[2]]}", line)
    )


SAME = {
    "semicolons": lambda table: table.replace(",", ";"),
    "tabs": lambda table: table.replace(",", "\t"),
    "spaces as separators": lambda table: table.replace(",", " "),
    "decimal commas": lambda table: table.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda table: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', table),
    "title": lambda table: "Walks, logged in 2024\n\n" + table,
    "padded title": lambda table: "Walks,,,,,,,,,\n,,,,,,,,,\n" + table,
    "export details": lambda table: "Exported,2024-01-02\nRows,40\n" + table,
    "sep line": lambda table: "sep=;\n" + table.replace(",", ";"),
    "commented header": lambda table: "# " + table,
    "blank line": after_line_3(""),
    "spaces-only line": after_line_3("   "),
    "separator-only rows": lambda table: after_line_3("," * 9)(table) + ",,,\n",
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator in the data": lambda table: re.sub(r"(\d)\n", r"\1,\n", table),
    "BOM and CRLF": lambda table: "\ufeff" + table.replace("\n", "\r\n"),
    "CR": lambda table: table.replace("\n", "\r"),
    "mixed line ends": lambda table: table.replace("\n", "\r\n", 5),
    "spaces around values": lambda table: table.replace(",", " , "),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "TRUE and FALSE": flags_as("TRUE", "FALSE"),
    "float flags": flags_as("1.0", "0.0"),
    "capitals": str.upper,
    "index column": lambda table: "".join(
        f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(table.splitlines())
    ),
    "typographic minus": lambda table: table.replace("-", "−"),
}
REFUSED = {
    "word in a number": (after_line_3("0,9,oops,1,1,1,1,1,0,0"), "line 4: column 'x' holds 'oops'"),
    "word in the first row": (
        lambda table: re.sub(r"\n0,0,[^,]*", "\n0,0,#DIV/0!", table),
        "line 2: column 'x' holds '#DIV/0!'",
    ),
    "infinity": (after_line_3("0,9,1,1,1,inf,1,1,0,0"), "line 4: column 'reward' is infinite"),
    "flag of 2": (after_line_3("0,9,1,1,1,1,1,1,2,0"), "line 4: the flag 'terminated' is 2"),
    "cut off": (lambda table: table[:-12], "line 41: it has . cells where 10"),
    "bare decimal commas": (lambda table: table.replace(".", ","), "line 2: .*decimal comma"),
    "repeated header": (lambda table: table + table, "line 42: the header comes again"),
    "open quote": (after_line_3('0,9,1,1,1,1,1,1,0,"0'), "line 4: a quotation mark"),
    "thousands": (
        lambda table: re.sub(r"(?m)^(\d+,\d+),[^,]*", r'\1,"1,234.5"', table),
        "line 2: column 'x' holds '1,234.5'.*thousands",
    ),
    "no header": (lambda table: table.partition("\n")[2], "no header"),
    "only a header": (lambda table: table.partition("\n")[0], "no rows"),
    "empty": (lambda table: "", "empty"),
    "repeated name": (
        lambda table: table.replace("step", "reward"),
        "'reward' is in the header twice",
    ),
    "missing state column": (lambda table: table.replace(",y,", ",z,"), "'next_y' looks like"),
}


@pytest.fixture
def path(tmp_path):
    return save_csv(tmp_path / "log [1].csv", transition_rows(LOG))


def changed(path, change):
    path.write_bytes(change(path.read_text()).encode())
    return path


@pytest.mark.parametrize("name", SAME)
def test_ordinary_variations_give_the_same_store(path, name):
    assert_holds(ingested(changed(path, SAME[name])), LOG)


@pytest.mark.parametrize("name", REFUSED)
def test_faults_are_named(path, name):
    change, pattern = REFUSED[name]
    assert_refused(changed(path, change), pattern)


def test_a_column_without_its_next_state_is_pointed_out(path):
    changed(path, lambda table: table.replace("next_y", "note"))
    assert "'y', 'note' is not in the state" in st.inspect(path)["notes"][0]
    assert_refused(path, "'y' has no next-state column", state="x,y")


def test_wide_rows(path, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_FOR_ARROW", 5)
    monkeypatch.setattr(delimited, "_WIDE_CELLS", 70)
    clean = path.read_text()
    for change, pattern in (REFUSED["word in a number"], REFUSED["open quote"]):
        path.write_text(change(clean))
        assert_refused(path, pattern)
    path.write_text(SAME["decimal commas"](SAME["separator-only rows"](clean)))
    assert_holds(ingested(path), LOG)


def test_faults_beyond_the_sample_are_named_by_line(path):
    rows = transition_rows(episodes([4] * 2000))
    save_csv(path, rows)
    clean = path.read_text()
    for fault, pattern in (("1,2", "it has 2 cells"), ("9,9,1,1,1,NaN,1,1,0,0", "column 'reward'")):
        path.write_text(f"Title\n\n{clean}\n  \n{fault.replace('9,9', '9999,0')}\n")
        assert_refused(path, f"line 8006: {pattern}")


def test_a_comma_that_could_mark_thousands_is_asked_about(path):
    path.write_text("s;r;sp\n1,500;1;2,250\n")
    assert_refused(path, "line 2: .*--decimal")
    assert contents(ingested(path, decimal=","))["states"].tolist() == [[1.5]]


def test_gzip_is_recognised_by_content_and_checked(path):
    packed = gzip.compress(path.read_bytes())
    path.write_bytes(packed[:-20])
    assert_refused(path, "cut off")
    path.write_bytes(packed)
    assert_holds(ingested(path), LOG)


def test_other_encodings_and_pickles_are_refused(path):
    for content, pattern in (
        (path.read_text().encode("utf-16"), "UTF-8"),
        (b"\x80\x04.", "pickle"),
    ):
        path.write_bytes(content)
        assert_refused(path, pattern)


def test_sizes_past_the_limits_are_refused(path, monkeypatch):
    monkeypatch.setattr(delimited, "MOST_COLUMNS", 5)
    assert_refused(path, "more than 5 columns")
    monkeypatch.setattr(text, "LONGEST_LINE", 10)
    assert_refused(path, "line 1: it is longer than the limit")


@pytest.mark.parametrize(
    "header",
    [
        "s1,s2,a,r,sp1,sp2",
        "Obs_0,Obs_1,Act,Rew,New_Obs_0,New_Obs_1",
        "state_x,state_y,action,reward,next_x,next_y",
        "x,y,action,reward,x',y'",
        "x,r,action,reward,x_next,r_next",
        "x,a,action,reward,next_x,next_a",
        "posX,posY,actions,rewards,nextPosX,nextPosY",
    ],
)
def test_usual_names(path, header):
    rows = without(transition_rows(LOG), "episode", "step")
    changed(save_csv(path, rows), lambda table: header + table[table.index(",terminated") :])
    assert_holds(ingested(path), LOG)


def test_bookkeeping_never_becomes_state(path):
    extra = {"index": 1, "time": 2, "action_prob": 0.5, "row_id": 3, "return": 4, "note": "fine"}
    for rows in (step_rows(LOG), [row | {"next_time": 3} for row in transition_rows(LOG)]):
        store = ingested(save_csv(path, [extra | row for row in rows]))
        assert store.space.names == ["x", "y"]


@pytest.mark.parametrize("show", [lambda v: v.tolist(), str, repr, tuple])
def test_vectors_as_python_prints_them(path, show):
    arrays = flat(LOG)
    rows = [
        row | {"obs": show(state), "next_obs": show(following)}
        for row, state, following in zip(
            transition_rows(LOG), arrays["states"], arrays["next_states"]
        )
    ]
    store = ingested(save_csv(path, without(rows, "x", "y", "next_x", "next_y")))
    assert_holds(store, LOG)
    (swapped,) = read_states(path, store.space.names[::-1], 2)
    np.testing.assert_array_equal(swapped, arrays["states"][:, ::-1])


def test_options_override_names(path):
    changed(path, lambda table: "run,n,p1,p2,u,gain,q1,q2,dead,late" + table[table.index("\n") :])
    roles = {"episode": "run", "step": "n", "action": "u", "reward": "GAIN", "terminated": "dead"}
    assert_refused(path, "no column matches --state 'w\\*'; the columns are 'run'", state="w*")
    assert_holds(ingested(path, state="p*", next_state="q1,q2", truncated="late", **roles), LOG)


def test_labels_that_look_alike(path):
    path.write_text("s,a,r,sp\n1,caf\u00e9,0,2\n2,cafe\u0301,0,3\n3,Caf\u00e9,0,4\n", "utf-8")
    summary = st.inspect(path)
    assert summary["actions"] == {"Café": 1, "café": 2}
    assert "count as two actions" in summary["notes"][0]


def test_text_actions_next_actions_and_weights(path):
    path.write_text(
        "s,action,next_action,r,sp,sample_weight\n1,left, right,0,2,0.5\n2,right,,1,3,2\n"
    )
    found = contents(ingested(path))
    assert found["actions"].tolist() == ["left", "right"]
    assert found["next_actions"].tolist() == ["right", ""]
    assert found["sample_weights"].tolist() == [0.5, 2]


@pytest.mark.parametrize("make", [transition_rows, step_rows])
def test_a_reward_expression(path, make):
    save_csv(path, without(make(LOG), "reward"))
    assert_refused(path, "no reward column.*--reward")
    expected = flat(LOG)
    (x, y), next_x = expected["states"].T, expected["next_states"][:, 0]
    store = ingested(path, reward="-abs(next_x) + (action if 0 < `y` < 5 else x**2)")
    rewards = -abs(next_x) + np.where((y > 0) & (y < 5), expected["actions"], x**2)
    np.testing.assert_allclose(contents(store)["rewards"], rewards)


@pytest.mark.parametrize("reward", ["open('log.csv')", "(select 1)", "x.real()", "[x]", "-" * 5000])
def test_a_reward_expression_is_only_arithmetic(path, reward):
    with pytest.raises(ValueError, match="neither a column nor an expression"):
        ingested(path, reward=reward)


def test_a_reward_expression_must_be_finite(path):
    assert_refused(path, "line 2: --reward '1 / step' gives inf", reward="1 / step")


def test_states_are_read_by_name(path):
    path.write_text("note;Y;x\na;1;2\n\nb;3;4\n")
    assert next(read_states(path, ["x", "y"], 2)).tolist() == [[2, 1], [4, 3]]
    with pytest.raises(st.DataError, match="'z' is missing"):
        next(read_states(path, ["x", "z"], 2))
    path.write_text("x\n1\n2.5\n")
    assert next(read_states(path, None, 1)).tolist() == [[1], [2.5]]


def printed_rows(log, show):
    arrays = flat(log)
    return [
        {key: show(v[row]) if v.ndim > 1 else v[row] for key, v in arrays.items()}
        for row in range(len(arrays["rewards"]))
    ]


@pytest.mark.parametrize(
    "show",
    [
        lambda state: f"tensor({state.tolist()}, device='cuda:0', grad_fn=<AddBackward0>)",
        lambda state: repr((state, {})),  # what Gymnasium's reset returns
    ],
)
def test_printed_vectors(path, show):
    assert_holds(ingested(save_csv(path, printed_rows(LOG, show))), LOG)


def test_the_sample_may_end_inside_a_printed_vector(path, monkeypatch):
    save_csv(path, printed_rows(LOG, lambda state: f"[{state[0]}\n {state[1]}]"))
    for lines in (5, 6, 7):
        monkeypatch.setattr(text, "head", lambda path, n=lines: list(text.lines(path))[:n])
        assert_holds(ingested(path), LOG)


def test_a_vector_that_numpy_shortened_is_named(path):
    save_csv(path, printed_rows(LOG, lambda state: str(np.tile(state, 600))))
    assert_refused(path, "NumPy shortens")

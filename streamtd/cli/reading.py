"""The options that say how to read a log, shared by every command that takes raw files."""

from streamtd.cli.options import Options, with_options

READ_OPTIONS: Options = {
    "state": (list[str], "COLUMNS", "State columns: names or globs, separated by commas."),
    "next_state": (list[str], "COLUMNS", "Next-state columns, in the same order, or 'none'."),
    "action": (list[str], "COLUMNS", "Action columns, or 'none'."),
    "next_action": (list[str], "COLUMNS", "Next-action columns, or 'none'."),
    "reward": (str, "COLUMN", "Reward column, or an expression such as '-abs(next_x)'."),
    "episode": (list[str], "COLUMNS", "Columns that identify an episode, or 'none'."),
    "step": (str, "COLUMN", "Column that orders an episode's rows, or 'none'."),
    "terminated": (str, "COLUMN", "Flag for a real end, with no value after it."),
    "truncated": (str, "COLUMN", "Flag for an end by a time limit."),
    "done": (str, "COLUMN", "Flag for an end of either kind."),
    "sample_weight": (str, "COLUMN", "Column that weights each transition."),
    "done_means": (str, "terminated|truncated", "What an end means where the log does not say."),
    "step_limit": (int, "N", "The time limit: ends at step N are truncated, others terminated."),
    "action_row": (
        str,
        "leaving|arriving",
        "In a step log, whether a row's action and reward leave its state or led to it.",
    ),
    "reward_row": (str, "leaving|arriving", "The same for the reward, where it differs."),
    "autoreset": (str, "next-step|same-step|none", "How a vector environment logged its resets."),
    "delimiter": (str, "CHARACTER", "The separator of a text table."),
    "decimal": (str, ".|,", "The decimal mark of a text table."),
}

with_read_options = with_options("reading", READ_OPTIONS)

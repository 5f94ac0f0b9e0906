"""Timing calls side by side, and printing the results."""

from functools import partial
from time import perf_counter


def timed(function, *arguments, **keywords):
    """The seconds that a call takes, and its result."""
    return _lap(perf_counter, partial(function, *arguments, **keywords))


def _lap(clock, call):
    start = clock()
    result = call()
    return clock() - start, result


def race(calls, repeats=3, clock=perf_counter):
    """Each call's least time and its result. They take turns, so that noise hits all alike."""
    laps = [{name: _lap(clock, call) for name, call in calls.items()} for _ in range(repeats)]
    return {name: min((lap[name] for lap in laps), key=lambda run: run[0]) for name in calls}


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")

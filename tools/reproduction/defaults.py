"""`control` with nothing but gamma and the dictionary."""

import numpy as np
from measuring import timed

import streamtd as st
from reproduction.domains import (
    CAR,
    GOAL_RECORD,
    MANY_RUNS,
    RUNS,
    car_logs,
    chain_logs,
    chain_problem,
    chain_value,
    drive,
    goal_record,
    logged,
)
from reproduction.output import table


def defaults(seed):
    def episodes(env, count, steps=None):
        return [logged(env, count, steps, seed + i) for i in range(RUNS)]

    def mean_return(env, count):
        return lambda model: st.simulate(env, model, episodes=count).returns.mean()

    cases = {
        "mountain car": (
            car_logs(seed, MANY_RUNS),
            CAR["features"], 0.99, lambda model: drive(model).returns.mean()
        ),
        "CartPole": (episodes("CartPole-v1", 100), None, 0.99, mean_return("CartPole-v1", 10)),
        "chain": (episodes("chain", 100, 10), None, 0.9, chain_value),
        "chain, noise features": (
            chain_logs(seed, RUNS, 1000), chain_problem(1000)["features"], 0.9, chain_value
        ),
        "FrozenLake": (
            episodes("FrozenLake-v1", 1000), None, 0.99, mean_return("FrozenLake-v1", 50)
        ),
    }  # fmt: skip
    rows = []
    for name, (logs, features, gamma, judge) in cases.items():
        runs = [timed(st.control, log, features, gamma=gamma, threads=1) for log in logs]
        seconds, models = zip(*runs)
        paths = [[judge(model.path.point(i)) for i in range(len(model.path))] for model in models]
        chosen = [judge(model) for model in models]
        best = np.mean([max(path) for path in paths])
        figures = np.mean(chosen), np.min(chosen), best, np.median(seconds), np.max(seconds)
        rows.append([name, *(f"{x:.3g}" for x in figures)])
    table(["", "mean", "worst", "best on the path", "median seconds", "most seconds"], rows)


def sharing(seed):
    """The default on mountain car, against separate actions, and with a simulator."""
    logs = car_logs(seed, 5 * RUNS)
    cases = {
        "the default": {},
        "`shared=False`": {"shared": False},
        "`env`": {"env": "MountainCar-v0"},
    }
    rows = []
    for name, keywords in cases.items():
        models = [st.control(log, **CAR, **keywords) for log in logs]
        rows.append([name, goal_record(models[:RUNS])[0], *goal_record(models)])
    table(["", "successes, first 20 logs", *GOAL_RECORD], rows)

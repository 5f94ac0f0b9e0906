"""Johns, Painter-Wakefield and Parr (2010): Table 1, Figure 1, and the appendices A.5 and A.6."""

from collections import Counter, defaultdict

import numpy as np
from benchmarks.baselines import numpy_lars_td
from measuring import timed

import streamtd as st
from reproduction.baselines import DenseQ, template
from reproduction.domains import CAR, car_logs, chain_logs, chain_problem, drive
from reproduction.output import curve, figure, spread, table

TRIALS, ROUNDS = 10, 15
SMALL_CAR = CAR | {"features": "rbf:1,2,3,4,5,6,8"}
CAR_RATIOS = np.geomspace(0.3, 0.003, 11)
CHAIN_RATIOS = np.geomspace(0.6, 0.15, 11)
_TYPICAL = 8  # the position in the grid of the beta whose rounds are drawn


def _cars(seed):
    return car_logs(seed, TRIALS, episodes=75, steps=20)


def steps(seed):
    domains = {
        "chain": (chain_logs(seed, TRIALS, 1000), chain_problem(1000), CHAIN_RATIOS),
        "mountain car": (_cars(seed), SMALL_CAR, CAR_RATIOS),
    }
    rows = []
    with figure("steps", 2) as axes:
        for ax, (name, (logs, problem, ratios)) in zip(axes, domains.items()):
            trials = [_trial(log, problem | {"max_iterations": ROUNDS}, ratios) for log in logs]
            for method in trials[0]:
                runs, seconds = zip(*(trial[method] for trial in trials))
                means = [np.concatenate(run).mean() for run in runs]
                rows.append([name, method, spread(means), f"{np.mean(seconds):.2f}"])
                if method != "LC-MPI":
                    rounds = runs[0][_TYPICAL]
                    ax.plot(np.arange(len(rounds)) + 1, rounds, marker="o", label=method)
            ax.set(title=name, xlabel="round of policy iteration", ylabel="steps", ylim=0)
            ax.locator_params(axis="x", integer=True)
    table(["domain", "method", "steps a policy", "seconds for 11 betas"], rows)


def _trial(log, problem, ratios):
    """For each method, the steps of every policy of every run, and the time of all the runs."""
    betas = ratios * template(log, problem).beta_max
    separate = [{"method": "lspi", "beta": beta} for beta in betas]
    calls = {
        "LARS-TD": [call | {"solver": "lars"} for call in separate],
        "LC-TD": separate,
        "LC-MPI": [{"betas": betas, "beta": betas[-1]}],
    }
    results = {}
    for method, runs in calls.items():
        seconds, models = zip(*(timed(st.control, log, **problem, **run) for run in runs))
        results[method] = [model.tables["iterations"]["steps"] for model in models], sum(seconds)
    return results


def bathtub(seed):
    ratios, runs = np.geomspace(0.5, 5e-6, 11), []
    for log in _cars(seed):
        betas = ratios * template(log, SMALL_CAR).beta_max
        path = st.control(log, betas=betas, beta=betas[-1], **SMALL_CAR).path
        runs.append([drive(path.at(beta), 350).steps.mean() for beta in betas])
    with figure("bathtub") as (ax,):
        curve(ax, ratios, np.transpose(runs), "LC-MPI")
        ax.set(xscale="log", xlabel="β / β_max", ylabel="steps to the goal")
    means = [f"{steps:.0f}" for steps in np.mean(runs, axis=0)]
    table(["beta_ratio", *(f"{ratio:.1g}" for ratio in ratios)], [["steps", *means]])


def conditions(seed):
    """The paper's own problem, with no intercept, and no ridge unless one is needed."""
    problem = SMALL_CAR | {"intercept": False, "standardize": False}
    counts = defaultdict(Counter)
    for log in _cars(seed):
        origin = template(log, problem)
        dense, betas = DenseQ(log, origin), CAR_RATIOS * origin.beta_max
        path = st.control(log, betas=betas, beta=betas[-1], **problem).path
        for beta in betas:
            policy = path.at(beta)
            ahead = dense.greedy_ahead(policy.weights)
            weights = numpy_lars_td(dense.phi, ahead, dense.rewards, dense.gamma, beta)
            breach = dense.violation(ahead, weights, beta)
            counts["LARS-TD as published"].update(solves=1, broken=int(breach > 1e-8))
            for method in ("lars", "lctd"):
                try:
                    model = st.solve(log, policy=policy, method=method, beta=beta, **problem)
                except st.NoFixedPointError:
                    counts[method].update(solves=1, refused=1)
                    continue
                breach = dense.violation(ahead, model.weights.ravel(), beta, model.l2)
                counts[method].update(solves=1, broken=int(breach > 1e-8), ridge=int(model.l2 > 0))
    columns = ["solves", "broken", "ridge", "refused"]
    table(["", *columns], [[name, *(count[c] for c in columns)] for name, count in counts.items()])

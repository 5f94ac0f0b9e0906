"""Time the Lasso solvers that this interpreter has. It needs NumPy, but not streamtd.

Usage: lasso_peers.py X.npy Y.npy ALPHA. Each solver gets the loosest tolerance that meets 1e-8,
in the layout that suits it best. Prints JSON: name -> [seconds, violation].
"""

import importlib
import json
import os
import sys
import warnings
from time import perf_counter

import numpy as np


def estimator(module, x, y, alpha, tolerance):
    return module.Lasso(alpha=alpha, fit_intercept=False, tol=tolerance).fit(x, y).coef_


def adelie(module, x, y, alpha, tolerance):
    threads = os.cpu_count()
    state = module.grpnet(
        module.matrix.dense(x, n_threads=threads), module.glm.gaussian(y),
        lmda_path=np.array([alpha]), intercept=False, tol=tolerance**2, n_threads=threads,
        early_exit=False, progress_bar=False,
    )  # fmt: skip
    return state.betas[-1].toarray().ravel()


PEERS = {
    "skglm": estimator,
    "celer": estimator,
    "sklearn.linear_model": estimator,
    "adelie": adelie,
}


def main():
    x, y, alpha = np.load(sys.argv[1]).astype(float), np.load(sys.argv[2]), float(sys.argv[3])
    layouts, top, results = [np.asfortranarray(x), x], np.abs(y @ x).max() / len(y), {}

    def attempt(fit, module, layout, tolerance):
        start = perf_counter()
        w = fit(module, layout, y, alpha, tolerance)
        seconds, c = perf_counter() - start, (y - x @ w) @ x / len(y)
        return seconds, np.where(w, np.abs(c - alpha * np.sign(w)), np.abs(c) - alpha).max() / top

    for name, fit in PEERS.items():
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        for tolerance in 10.0 ** -np.arange(5, 14):
            if attempt(fit, module, layouts[0], tolerance)[1] <= 1e-8:
                break
        runs = [attempt(fit, module, layout, tolerance) for layout in (*layouts, *layouts[:1] * 2)]
        results[name.split(".")[0]] = min(runs)
    print(json.dumps(results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()

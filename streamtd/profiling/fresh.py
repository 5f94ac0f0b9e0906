"""Measuring one solve in a process of its own, so that its peak memory is its own."""

import json
import logging
import os
import subprocess
import sys
from typing import Any

from numba.core.event import install_recorder

from streamtd.errors import StreamTDError
from streamtd.learning.evaluation import solve
from streamtd.system.resident import peak_resident_bytes


def measure(stores: list[str], keywords: dict[str, Any]) -> dict[str, Any]:
    """The sizes and costs of `solve(stores, **keywords)`."""
    point = _in_new_process(stores, keywords)
    if point.pop("compiled"):  # the compiler's memory is no cost of a solve; now it is cached
        point = _in_new_process(stores, keywords)
        del point["compiled"]
    return point


def _in_new_process(stores: list[str], keywords: dict[str, Any]) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        input=json.dumps([stores, keywords]),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise StreamTDError(f"a point of the profile failed ({cause}); try smaller sizes")
    return json.loads(done.stdout)


def _serve() -> None:
    """Memory is that of a first solve. Time is that of a second, which loads no kernels."""
    logging.disable()
    stores, keywords = json.load(sys.stdin)
    with install_recorder("numba:compile") as compilations:
        solve(stores, **keywords)
    peak = peak_resident_bytes()
    model = solve(stores, **keywords)
    sizes = {"m": model.transitions, "k": model.dictionary.size, "p": len(model.support)}
    costs = {**model.profile, "peak_bytes": peak, "passes": model.passes}
    json.dump({**sizes, **costs, "compiled": bool(compilations.buffer)}, sys.stdout)

"""Rerun the experiments of docs/experiments.md: print their tables and draw their figures."""

import argparse
import logging

from measuring import timed
from reproduction import defaults, first_paper, second_paper
from threadpoolctl import threadpool_limits

PARTS = {
    "car": first_paper.mountain_car,
    "chain": first_paper.chain,
    "chain-time": first_paper.chain_time,
    "steps": second_paper.steps,
    "bathtub": second_paper.bathtub,
    "conditions": second_paper.conditions,
    "defaults": defaults.defaults,
    "sharing": defaults.sharing,
}
GROUPS = {"all": list(PARTS), "timed": ["chain-time", "steps"]}
PARTS["tune"] = first_paper.tune


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*GROUPS, *PARTS])
    parser.add_argument("--seed", type=int, default=2000, help="the first log's seed")
    options = parser.parse_args()
    logging.getLogger("streamtd").setLevel(logging.ERROR)
    for name in (name for part in options.parts for name in GROUPS.get(part, [part])):
        print(f"## {name}\n", flush=True)
        with threadpool_limits(1):
            seconds, _ = timed(PARTS[name], options.seed)
        print(f"({seconds:.0f} s)\n", flush=True)


if __name__ == "__main__":
    main()

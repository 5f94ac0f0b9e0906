"""The papers' experiments, which tools/experiments.py runs."""

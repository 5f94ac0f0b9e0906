"""Pivoting on a small dense block, and the working-set loops around it."""

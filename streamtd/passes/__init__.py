"""The TD structure of a problem, as sums over chunks of the log."""

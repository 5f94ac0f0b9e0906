"""What a model says of a log: its start value, and where the data is thin."""

"""From a call of `solve` or `control` to a model: its session, ridge and choice of beta."""

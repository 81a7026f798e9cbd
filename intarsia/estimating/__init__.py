"""Says how long a model would take once tuned, from stored costs alone. Start at `estimator.estimate`."""

"""The default estimator for a number. Start at `estimator`."""

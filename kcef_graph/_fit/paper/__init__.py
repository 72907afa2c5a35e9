"""One KCEF on a fixed base, by score matching. Start at `estimator`."""

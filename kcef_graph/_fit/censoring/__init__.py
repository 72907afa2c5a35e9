"""Learning from cells that are ranges, and from rows that entered late."""

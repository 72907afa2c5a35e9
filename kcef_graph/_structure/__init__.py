"""Learning a graph from a table."""

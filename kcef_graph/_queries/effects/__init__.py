"""The effect of a treatment, from a table and a graph: cross-fitted and doubly robust."""

"""The one joint density of a graph, given which cells are known. Start at `density`."""

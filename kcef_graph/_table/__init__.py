"""Tables and their columns: the edge between pandas and float64 arrays."""

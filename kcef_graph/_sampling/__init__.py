"""Draws: from one node, through the graph, and given evidence; and their diagnostics."""

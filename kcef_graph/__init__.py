"""Density models on a directed acyclic graph."""

"""Numerical building blocks that see only arrays."""

"""Comparing samples and models with held-out data."""

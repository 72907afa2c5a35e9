"""Synthetic tables: draws from a model, as the source would have recorded them."""

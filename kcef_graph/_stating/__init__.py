"""Models whose nodes the user states, or takes from other models."""

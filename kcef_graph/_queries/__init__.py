"""The questions that users ask of a network, one to a module."""

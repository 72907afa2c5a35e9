"""Choosing a node's settings from its rows, and assembling its law."""

"""Fitted conditional laws, over arrays. Each is a frozen value that can be saved."""

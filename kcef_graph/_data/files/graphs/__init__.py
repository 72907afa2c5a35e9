"""Graphs as people type them and as other tools write them."""

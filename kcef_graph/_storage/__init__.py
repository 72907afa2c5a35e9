"""Saved models: one zip of JSON and arrays, from which no code is ever run."""

"""Kernels that draw a `Joint`'s unknown cells. `choice` says which one serves when."""

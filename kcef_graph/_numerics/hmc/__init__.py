"""Hamiltonian Monte Carlo for many chains in lockstep, on targets that Python evaluates."""

"""Hamiltonian Monte Carlo for many targets in lockstep. It knows nothing of kernels."""

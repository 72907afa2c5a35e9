"""Solvers: each fits one thing at given settings. Choosing the settings is `_tuning`'s job."""

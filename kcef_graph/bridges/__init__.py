"""Fitted nodes and models inside other libraries: `emcee`, `pymc`, `numpyro` and more.

Import the one that you need, as in `from kcef_graph.bridges.sklearn import KCEFRegressor`.
"""

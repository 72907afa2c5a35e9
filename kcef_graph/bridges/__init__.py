"""Fitted nodes and models inside other libraries: `emcee`, `sklearn`, `pymc` and `dowhy`.

Import the one that you need, as in `from kcef_graph.bridges.sklearn import KCEFRegressor`.
"""

"""What is asked of a saved model, both when its answers are recorded and when they are checked.

Columns and levels go by position, so that names of any type need no place in JSON.
"""

import warnings

import numpy as np
import pandas as pd

import kcef_graph as kg

RANKS = np.array([1e-6, 0.02, 0.3, 0.5, 0.9, 0.999])
SUMMARY = ["type", "lower", "upper", "atoms", "levels", "parents", "rows", "incomplete_rows"]
SUMMARY += ["gain", "bandwidths", "settings"]


def levels_by_column(model):
    pairs = zip(model, model.summary()["levels"], strict=True)
    return {model[name].columns[0]: levels for name, levels in pairs if levels}


def labelled(codes, levels):
    codes = np.array(codes, dtype=float)
    if not levels:
        return codes
    return np.fromiter(levels, dtype=object)[codes.astype(int)]


def coded(values, levels):
    if not levels:
        return np.array(values, dtype=float)
    spellings, cells = list(map(str, levels)), np.array(values, dtype=object)
    return np.reshape([spellings.index(str(cell)) for cell in cells.flat], cells.shape) + 0.0


def table(model, names, rows):
    levels = levels_by_column(model)
    columns = zip(names, np.transpose(rows), strict=True)
    cells = {k: labelled(codes, levels.get(name)) for k, (name, codes) in enumerate(columns)}
    return pd.DataFrame(cells).set_axis(pd.Index(names, dtype=object, tupleize_cols=False), axis=1)


def distribution(model, name, parents):
    node = model[name]
    return node.given(table(model, node.parents, parents) if node.parents else None)


def quietly(function, *arguments):
    """The questions go far outside the data on purpose."""
    with warnings.catch_warnings():
        for category in (kg.DataWarning, kg.ExtrapolationWarning, kg.SamplingWarning):
            warnings.simplefilter("ignore", category)
        return function(*arguments)


def description(model):
    summary, draws = model.summary(), model.sample(3, rng=0)
    categories = [column.cat for _, column in draws.items() if column.dtype == "category"]
    return {
        "columns": [repr(name) for name in model.columns],
        "nodes": [repr(name) for name in model],
        "edges": sorted(map(repr, model.graph.edges)),
        "summary": {field: [repr(cell) for cell in summary[field].tolist()] for field in SUMMARY},
        "dtypes": [str(dtype) for dtype in draws.dtypes],
        "categories": [[list(map(str, c.categories)), bool(c.ordered)] for c in categories],
    }


def row_densities(model, rows):
    return model.logpdf(table(model, model.columns, rows), by_node=True).to_numpy()


def node_answers(model, name, parents, values):
    """Arrays with a row for each value or rank, and a column for each row of parents."""
    law, columns = distribution(model, name, parents), model[name].columns
    levels = levels_by_column(model).get(columns[0])
    y = labelled(values, levels)
    answers = {"logpdf": law.logpdf(y), "grad_logpdf": law.grad_logpdf(y)}
    if len(columns) == 1:
        answers |= {"cdf": law.cdf(y), "sf": law.sf(y)}
        answers["ppf"] = coded(law.ppf(RANKS[:, None]), levels)
    if len(columns) == 1 and not levels:
        answers |= {"mean": law.mean(), "std": law.std()}
    return answers

"""Whether posteriors and `kg.Estimate` are right, on stated models whose truth is known.

    python examples/benchmarks/calibration.py

Simulation-based calibration (Talts and others, 2018): draw a row, hide some cells, and rank the
hidden truth among posterior draws. The ranks are uniform if the draws are right. Then: how often
an estimate's 95% interval holds a value that has a closed form.
"""

import warnings

import common
import numpy as np
from scipy import special, stats

import kcef_graph as kg

NORMAL, DRAWS = stats.norm(), 49


def _coin(chance):
    return {"no": 1 - chance, "yes": chance}


def _sharp():
    y = kg.Law(lambda a, b: stats.norm(a + b, 1e-4))
    return {"a": NORMAL, "b": kg.Law(lambda a: stats.norm(a / 2)), "y": y}, ["a", "b"]


def _modes():
    return {"a": stats.norm(0.4), "y": kg.Law(lambda a: stats.norm(a**2, 0.02))}, ["a"]


def _rare():
    y = kg.Law(lambda a, b: stats.norm(b + 6 * (a == "yes"), 0.5))
    return {"a": _coin(0.002), "b": NORMAL, "y": y}, ["a", "b"]


def _far():
    y = kg.Law(lambda b: stats.norm(b))
    return {"a": NORMAL, "b": kg.Law(lambda a: stats.norm(a)), "y": y}, ["a", "b"]


def _mixed():
    nodes = {
        "a": _coin(0.3),
        "b": kg.Law(lambda a: stats.gamma(3, scale=1 + (a == "yes"))),
        "c": kg.Law(lambda b: stats.poisson(b)),
        "y": kg.Law(lambda b, c: stats.lognorm(0.2, scale=b + c)),
        "z": kg.Law(lambda c: _coin(special.expit(c - 4))),
    }
    return nodes, ["a", "b", "c"]


MODELS = {
    "sharp child": _sharp,
    "separated modes": _modes,
    "rare level": _rare,
    "far evidence": _far,
    "mixed types": _mixed,
}


def truths(name, model, rows, rng):
    """Rows of the model. Choosing them by their evidence leaves the ranks uniform."""
    if name == "far evidence":  # y is 10 sd out, and the rest follows from the closed form
        y = 10 * 3**0.5 * rng.choice([-1, 1], rows)
        b = rng.normal(2 * y / 3, (2 / 3) ** 0.5)
        return model.sample(rows, rng=rng).assign(a=rng.normal(b / 2, 0.5**0.5), b=b, y=y)
    if name == "rare level":  # where both levels are plausible
        table = model.sample(1200 * rows, sampler=kg.InverseCDF(), rng=rng)
        return table[table["y"] > 3.4][:rows].reset_index(drop=True)
    return model.sample(rows, sampler=kg.InverseCDF(), rng=rng)


def _by_sample(model, cases, rng):
    rows = [model.sample(DRAWS, given=case, rng=rng) for case in cases.to_dict("records")]
    return {name: np.array([draws[name] for draws in rows]) for name in model.columns}


def _by_table(model, cases, rng):
    draws = model.sample(DRAWS, given=cases, rng=rng)
    return {name: draws[name].to_numpy().reshape(-1, DRAWS) for name in model.columns}


def _by_impute(model, cases, rng):
    copies = cases.loc[cases.index.repeat(DRAWS)].reindex(columns=model.columns)
    draws = model.impute(copies, rng=rng)
    return {name: draws[name].to_numpy().reshape(-1, DRAWS) for name in model.columns}


ROUTES = {"sample": _by_sample, "table": _by_table, "impute": _by_impute}


def calibration(name, route, rows, swapped=None):
    """The least p-value of the hidden cells' ranks, times their number, and whether it warned.

    Nodes in `swapped` make the answering model differ from the true one, as a negative control.
    """
    (nodes, hidden), rng = MODELS[name](), np.random.default_rng(0)
    table = truths(name, kg.define(nodes), rows, rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        draws = ROUTES[route](kg.define(nodes | (swapped or {})), table.drop(columns=hidden), rng)
    pvalues = []
    for column in hidden:
        truth = table[column].to_numpy()[:, None]
        below, ties = (draws[column] < truth).sum(axis=1), (draws[column] == truth).sum(axis=1)
        ranks = (below + (ties + 1) * rng.random(len(truth))) / (DRAWS + 1)
        pvalues.append(stats.kstest(ranks, "uniform").pvalue)
    warned = any(warning.category is kg.SamplingWarning for warning in caught)
    return min(min(pvalues) * len(hidden), 1.0), warned


def questions(given):
    """Each question about `a`, with its true answer."""
    law = stats.norm(1, (2 / 3) ** 0.5) if given else NORMAL
    edge, far = law.isf([0.2, 1e-5])
    return {
        "mean": ("expectation", "a", law.mean()),
        "probability 0.2": ("probability", {"a": kg.Between(edge, None)}, 0.2),
        "probability 1e-5, mapping": ("probability", {"a": kg.Between(far, None)}, 1e-5),
        "probability 1e-5, function": ("probability", lambda rows: rows["a"] > far, 1e-5),
    }


def coverage(question, given, runs, draws):
    """The share of runs in which the 95% interval holds the truth."""
    model, (method, what, truth) = kg.define(_far()[0]), questions(given)[question]
    ask = getattr(model, method)
    ends = [ask(what, given=given, draws=draws, rng=seed).interval() for seed in range(runs)]
    return np.mean([lower <= truth <= upper for lower, upper in ends])


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--rows", type=int, default=200, help="rows; slow routes get a tenth")
    parser.add_argument("--runs", type=int, default=300, help="estimates for each coverage")
    parser.add_argument("--draws", type=int, default=2000, help="draws for each estimate")
    options = parser.parse_args()
    sizes = dict.fromkeys(ROUTES, options.rows // 10) | {"table": options.rows}
    tasks = [(name, route, sizes[route]) for name in MODELS for route in ROUTES]
    found = (f"{p:.2g}" + ", warned" * w for p, w in common.run(calibration, tasks, options.jobs))
    common.print_table(["model", *ROUTES], [[n, *(next(found) for _ in ROUTES)] for n in MODELS])
    names, evidence = list(questions(None)), (None, {"y": 3.0})
    tasks = [(name, given, options.runs, options.draws) for name in names for given in evidence]
    shares = np.reshape(common.run(coverage, tasks, options.jobs), (-1, 2))
    rows = [[name, *pair] for name, pair in zip(names, shares, strict=True)]
    common.print_table(["question", "no evidence", "with evidence"], rows, digits=3)

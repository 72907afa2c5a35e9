"""The script that saved these models and recorded their answers, with release 0.1.0 installed.

The files stand for those that users hold, so they are never written again. To add one, add a
function to `MODELS` and run `python write.py NAME` with that release (commit ad96150).
"""

import datetime as dt
import json
import sys
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import networkx as nx
import numpy as np
import pandas as pd
import questions

import kcef_graph as kg

FOLDER = Path(__file__).parent
FIXED = {"x_bandwidth": 1.0, "y_bandwidth": 0.8, "regularization": 0.02}
SMALL = kg.KCEF(**FIXED, solver="low_rank", rank=6)


def shapes(rng, n=220):
    """The default estimator on skewed, two-moded and uneven laws, with a categorical parent."""
    size, x = rng.lognormal(0, 1, n), rng.uniform(-2, 2, n)
    group = rng.choice(["north", "south", "west"], n)
    data = {
        "size": size,
        "x": x,
        "group": group,
        "cost": size**0.8 * np.exp(0.6 * (group == "south") + rng.normal(0, 0.3, n)),
        "fork": rng.choice([-1, 1], n) * (2.2 + x) + rng.normal(0, 0.25, n),
        "fan": np.sin(2 * x) + np.exp(1.2 * x) * rng.normal(0, 0.2, n),
        "sharp": 3 * x + 1e-9 * rng.normal(size=n),
    }
    edges = [("size", "cost"), ("group", "cost"), ("x", "fork"), ("x", "fan"), ("x", "sharp")]
    return data, kg.fit(data, edges)


def ridge(rng, n=2600):
    """A function of one oblique direction, which rotates the location's bandwidths."""
    a, b, c = rng.normal(size=(3, n))
    data = {"a": a, "b": b, "c": c, "y": np.sin(2 * (a + b - c)) + rng.normal(0, 0.1, n)}
    return data, kg.fit(data, [(p, "y") for p in "abc"], estimator=dict.fromkeys("abc", SMALL))


def extreme_spreads(rng, n=400):
    """A spread that varies so much that the log-scale meets both of its limits."""
    parents = dict(zip("abcd", rng.normal(size=(4, n)), strict=True))
    data = parents | {"y": np.exp(2 * sum(parents.values())) * rng.normal(size=n)}
    data["narrow"] = data["a"] + 2e-6 * np.exp(1.5 * data["b"]) * rng.normal(size=n)
    estimators = dict.fromkeys(parents, SMALL) | dict.fromkeys(["y", "narrow"], kg.KCEF(warp=False))
    edges = [*((name, "y") for name in parents), ("a", "narrow"), ("b", "narrow")]
    return data, kg.fit(data, edges, estimator=estimators)


def supports(rng, n=220):
    """Bounds on either side, and atoms on and inside them."""
    x = rng.normal(size=n)
    data = {
        "x": x,
        "share": rng.beta(np.exp(0.5 + 0.6 * x), 1.5),
        "wait": rng.exponential(np.exp(0.5 * x)),
        "debt": -np.abs(1 + x + rng.normal(0, 0.5, n)),
        "rain": np.where(rng.normal(size=n) > x, 0.0, rng.gamma(2, np.exp(0.3 * x))),
        "score": np.where(rng.random(n) < 0.2, 5, np.clip(5 + 3 * x + rng.normal(size=n), 0, 10)),
    }
    columns = {
        "share": kg.Continuous(0, 1),
        "wait": kg.Continuous(lower=0),
        "debt": kg.Continuous(upper=0),
        "rain": kg.Continuous(lower=0, atoms=[0]),
        "score": kg.Continuous(0, 10, atoms=[0, 5, 10]),
    }
    return data, kg.fit(data, [("x", name) for name in columns], columns=columns)


def discrete(rng, n=260):
    """Integers, with and without an inflated zero, and levels that depend on their parents."""
    x = rng.normal(size=n)
    bend = np.sin(2.5 * x) + rng.normal(0, 0.3, n)
    data = {
        "x": x,
        "count": rng.poisson(np.exp(1.5 + 0.5 * x)),
        "visits": np.where(rng.normal(size=n) > x, 0, rng.poisson(np.exp(2.3 + 0.2 * x))),
        "stars": np.clip(np.rint(3 + x + rng.normal(0, 0.7, n)), 1, 5).astype(int),
        "people": np.rint(1e7 * (x + rng.normal(size=n))).astype(int),
        "kind": np.array(["low", "mid", "high"])[np.digitize(bend, [-0.4, 0.4])],
        "flag": x + rng.logistic(size=n) > 0,
    }
    columns = {"count": kg.Integer(0), "visits": kg.Integer(0), "stars": kg.Integer(1, 5)}
    columns["people"] = kg.Integer()
    edges = [("x", name) for name in list(data)[1:]] + [("kind", "flag")]
    return data, kg.fit(data, edges, columns=columns)


def integer_tails(rng, n=60):
    """On a normal base, probabilities fall so steeply that it shows how each is worked out."""
    data = {"k": np.rint(rng.normal(0, 1.5, n)).astype(int)}
    return data, kg.fit(data, columns={"k": kg.Integer()}, estimator=SMALL)


def _waves(rng, estimators, n=24):
    x = rng.uniform(-2, 2, n)
    data = {"x": x} | {name: np.sin(2 * x) + rng.normal(0, 0.3, n) for name in estimators}
    columns = {name: kg.Continuous(-2, 3) for name in estimators if name == "bounded"}
    edges, root = [("x", name) for name in estimators], {"x": kg.KCEF.paper(1.0, 1.0, 0.1)}
    return data, kg.fit(data, edges, columns=columns, estimator=estimators | root)


def paper(rng):
    """The paper's estimator: tuned, and in the data's own units."""
    raw = kg.KCEF.paper(0.7, 0.5, 0.01, standardize=False)
    return _waves(rng, {"tuned": kg.KCEF.paper(), "raw": raw})


def spiky(rng):
    """Peaks so narrow that the normaliser has to refine its panels."""
    return _waves(rng, {"y": kg.KCEF.paper(0.5, 0.15, 1e-4)})


def kernels_and_bases(rng):
    cauchy, gaussian = kg.CauchyKernel(), kg.GaussianKernel()
    estimators = {
        "cauchy": kg.KCEF(**FIXED, x_kernel=cauchy, y_kernel=cauchy, base=kg.StudentBase(5)),
        "mixed": kg.KCEF(**FIXED, x_kernel=gaussian, y_kernel=cauchy, base=kg.NormalBase(1.5)),
        "low_rank": kg.KCEF(**FIXED, base=kg.StudentBase(), solver="low_rank", rank=10),
        "bounded": kg.KCEF(**FIXED),
    }
    return _waves(rng, estimators)


def _vector(rng, width, estimator, parents=("x", "group"), n=50):
    x, angle = rng.normal(size=n), rng.uniform(0, 2 * np.pi, n)
    ring = np.array([np.cos(angle) + x, 10 + 3 * np.sin(angle), x * np.cos(angle)])[:width]
    names = ["u", "v", "w"][:width]
    data = {"x": x, "group": rng.choice(["a", "b"], n), "after": ring[0] + rng.normal(size=n)}
    data |= dict(zip(names, ring + rng.normal(0, 0.2, ring.shape), strict=True))
    graph = nx.DiGraph([*((parent, "ring") for parent in parents), ("ring", "after")])
    graph.add_nodes_from(["x", "group"])
    graph.nodes["ring"]["columns"] = names
    return data, kg.fit(data, graph, estimator={"ring": estimator, "x": SMALL, "after": SMALL})


def pair_exact(rng):
    return _vector(rng, 2, kg.KCEF.paper(1.0, [0.8, 1.1], 0.05))


def pair_low_rank(rng):
    return _vector(rng, 2, kg.KCEF(**FIXED, solver="low_rank", rank=10))


def pair_without_parents(rng):
    settings = {"base": kg.StudentBase(), "y_kernel": kg.CauchyKernel(), "solver": "low_rank"}
    return _vector(rng, 2, kg.KCEF(**FIXED, **settings, rank=10), parents=())


def triple_exact(rng):
    kernels = {"x_kernel": kg.CauchyKernel(), "y_kernel": kg.CauchyKernel()}
    return _vector(rng, 3, kg.KCEF(**FIXED, **kernels, solver="exact"))


def intervened(rng, n=80):
    """A number, a level and an integer that are set, and a node fitted with cells missing."""
    x, arm = rng.normal(size=n), rng.choice(["control", "treated"], n)
    dose, visits = x + rng.normal(size=n), rng.poisson(20, n)
    y = x + dose + (arm == "treated") + 0.1 * visits + rng.normal(size=n)
    data = {"x": x, "arm": arm, "dose": dose, "visits": visits, "y": y}
    gaps = data | {"y": np.where(np.arange(n) >= n - 7, np.nan, y)}
    edges = [("x", "dose"), *((name, "y") for name in list(data)[:-1])]
    model = kg.fit(gaps, edges, columns={"visits": kg.Integer(0)})
    do = {"arm": "treated", "dose": 0.5, "visits": 18}
    return data | do, model.intervene(do)


def names_and_dtypes(rng, n=48):
    """Every type of name or label that a file can hold, and the dtypes that draws come back in."""
    x, pick = rng.normal(size=n), np.arange(n) % 2
    grades = pd.CategoricalDtype(["poor", "unused", "good"], ordered=True)
    data = {
        "größe / kg": x.astype("float32"),
        7: pd.array(rng.poisson(30, n), dtype="Int16"),
        ("a", 1): pd.cut(x, [-9, 0, 9]),
        2.5: x > 0,
        b"\xff": pd.array(x > 0.5, dtype="boolean"),
        frozenset({3}): pd.Categorical(np.array(["poor", "good"])[pick], dtype=grades),
        Decimal("1.10"): pd.array(np.array(["=1+1", "<b>"])[pick], dtype="string"),
        UUID(int=5): pd.Series(["only"] * n, dtype=object),
        dt.date(2020, 1, 2): rng.poisson(30, n).astype("uint8"),
        dt.time(3, 4): pd.array(rng.normal(size=n), dtype="Float64"),
        dt.datetime(2020, 1, 2, 3): pd.Categorical(np.array([30, 10])[pick]),
    }
    names = [dt.timedelta(1, 5), pd.Timestamp("2021-01-02 03:04"), pd.Timedelta(7), float("inf")]
    names += [pd.Period("2020Q3"), pd.Interval(0.5, 2.0, "left"), np.str_("text"), np.int8(3), ""]
    data |= {name: rng.random(n) < 0.5 for name in names}
    graph = nx.DiGraph([(("a", 1), "größe / kg"), (frozenset({3}), 7), (7, 2.5)])
    graph.add_nodes_from(data)
    numeric = ["größe / kg", 7, dt.date(2020, 1, 2), dt.time(3, 4)]
    return data, kg.fit(data, graph, estimator=dict.fromkeys(numeric, SMALL))


MODELS = [shapes, ridge, supports, discrete, paper, spiky, kernels_and_bases, pair_exact]
MODELS += [pair_low_rank, pair_without_parents, triple_exact, intervened, names_and_dtypes]
MODELS += [extreme_spreads, integer_tails]

TRAINING_ROWS = 4
STEPS = np.array([-1e15, -1e4, -30, -5, -2.5, 2.5, 5, 30, 1e4, 1e15])
"""Deviations from a parent's mean, up to beyond the farthest that a model follows."""
BOUNDED_STEPS = STEPS[np.abs(STEPS) <= 30]
"""Farther out, the mass between bounds is a difference of cdfs that rounding swamps."""


def parent_rows(codes, names, levels, steps):
    """Training rows; all numeric parents moved by each step; and each of them moved alone."""
    if not names:
        return np.empty((1, 0))
    x = np.column_stack([codes[name] for name in names])
    numeric = np.array([name not in levels for name in names])
    moves = [(step, numeric) for step in steps if numeric.any()]
    moves += [(6.0, alone) for alone in np.diag(numeric)[numeric] if numeric.sum() > 1]
    spread = np.where(x.std(axis=0) > 0, x.std(axis=0), 1.0)
    far = [
        np.where(moved, x.mean(axis=0) + step * spread, x[k])
        for k, (step, moved) in enumerate(moves)
    ]
    return np.vstack([x[:TRAINING_ROWS], *far])


def response_values(model, name, parents, codes, levels):
    """Training values, values in and far beyond each row's own law, and the support's edges."""
    columns, law = model[name].columns, questions.distribution(model, name, parents)
    if columns[0] in levels:
        return np.arange(len(levels[columns[0]]))[:, None]
    y = np.column_stack([codes[column] for column in columns])
    if len(columns) > 1:
        far = y.mean(axis=0) + np.array([[-40], [-4], [3], [1e3]]) * y.std(axis=0)
        return np.vstack([y[:TRAINING_ROWS], far])[:, None]
    about = model.summary().iloc[list(model).index(name)]
    low, middle, high = own = law.ppf(np.array([[0.05], [0.45], [0.97]]))
    far = middle + np.array([[-1e4], [-8], [-1], [1], [8], [1e4]]) * (high - low)
    edges = [end for end in (about["lower"], about["upper"], *about["atoms"]) if np.isfinite(end)]
    fixed = np.r_[y[:TRAINING_ROWS, 0], np.unique(edges)]
    if about["type"] == "integer" and not about["parents"] and not edges:
        fixed = np.r_[fixed, middle + np.arange(-40, 41)]
    values = np.vstack([np.tile(fixed[:, None], len(law)), own, far])
    return np.rint(values) if about["type"] == "integer" else values


def shortened(array):
    return np.vectorize(lambda number: float(f"{number:.10g}"))(array).tolist()


def record(data, model):
    levels = questions.levels_by_column(model)
    size = len(next(iter(data.values())))
    codes = {}
    for name, cells in data.items():
        cells = [cells] * size if np.isscalar(cells) else list(cells)
        codes[name] = questions.coded(cells, levels.get(name))
    rows = np.column_stack([codes[name] for name in model.columns])[:12]
    nodes = []
    bounded = model.summary()[["lower", "upper"]].notna().any(axis=1)
    for name, has_bound in zip(model, bounded, strict=True):
        steps = BOUNDED_STEPS if has_bound else STEPS
        parents = parent_rows(codes, model[name].parents, levels, steps)
        values = response_values(model, name, parents, codes, levels)
        answers = questions.node_answers(model, name, parents, values)
        answers = {method: shortened(found) for method, found in answers.items()}
        nodes.append({"parents": parents.tolist(), "values": values.tolist(), "answers": answers})
    return {
        "description": questions.description(model),
        "rows": rows.tolist(),
        "logpdf": shortened(questions.row_densities(model, rows)),
        "nodes": nodes,
    }


def main(names):
    for make in MODELS:
        if make.__name__ in names:
            path = FOLDER / f"{make.__name__}.kcef"
            data, model = make(np.random.default_rng(1))
            model.save(path)
            answers = questions.quietly(record, data, kg.load(path))
            path.with_suffix(".json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])

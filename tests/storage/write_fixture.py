"""Write the fixture of the current format version: python tests/storage/write_fixture.py

A released version's fixture is never written again: it stands for the files that users have.
"""

import json
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats

import kcef_graph as kg
from kcef_graph._model.node import factor_of
from kcef_graph._series.signals import Mean, Wave
from kcef_graph._series.trend import Spread, Surprise, Trend
from kcef_graph._storage.records import RECORDS, VERSION

FOLDER = Path(__file__).parent
FUNCTIONS = {"noisy": kg.Law(lambda x: stats.norm(x, 2))}


def make_table(rows=400):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, rows)
    table = pd.DataFrame(
        {
            "x": x,
            "wave": np.sin(3 * x) + rng.normal(0, 0.15, rows),
            "group": np.where(x + rng.normal(size=rows) > 0, "größer", "kleiner"),
            "count": rng.poisson(np.exp(2 + x / 2)),
            "rain": np.where(rng.random(rows) < 0.5, 0.0, rng.lognormal(size=rows)),
            "u": x + rng.normal(size=rows),
            "v": rng.normal(size=rows),
            "set": rng.normal(size=rows),
            "coin": rng.choice(["heads", "tails"], rows),
            "toss": rng.normal(size=rows),
            "wait": rng.gamma(2, size=rows),
            "noisy": rng.normal(x, 2),
            "dose": rng.choice([0, 25, 100], rows),
        }
    )
    u, v, toss = table["u"], table["v"], table["toss"]
    return table.assign(
        total=table["x"] + 2 * table["wave"],
        ratio=table["wave"] / table["x"],
        band=np.digitize(x, [-1, 0, 1]),
        day=(pd.Timestamp("2024-01-01") + pd.to_timedelta(table["count"], "D")).astype(str),
        fee=(table["count"] * 7) % 5,
        step=2.0 * (x > 0.3) * (v < 0.2) - 1.5 * (u > -0.4) * (x < -0.2) + (v > 0.6) + toss / 10,
        stay=table["wait"].clip(upper=3),
        left=table["wait"] < 3,
        visits=table["count"] // 2,
        years=1 + table["wait"].round(),
        pinched=toss * x**2,
        stripe=np.floor(4 * x) % 2 > 0,
    )


def with_forest(name):
    """A forest is grown only where held-out rows ask for one, which depends on the seed."""
    table = make_table(800)
    for seed in range(20):
        node = kg.fit_conditional(table[["x", "u", "v"]], table[name], rng=seed)
        if "forest" in factor_of(node).report.settings:
            return node
    raise AssertionError(f"No fit of {name} has a forest.")


def with_layers():
    """A spread that falls to nothing, which only layers follow."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 3000)
    node = kg.fit_conditional({"x": x}, pd.Series(rng.normal(0, x**2), name="pinched"))
    assert "layers" in factor_of(node).report.settings
    return node


def make_model(table):
    """A model that holds every class that a file can."""
    graph = nx.DiGraph([("x", "wave"), ("x", "group"), ("x", "count"), ("x", "pair")])
    graph.add_edges_from(
        (parent, child) for parent in ("x", "wave") for child in ("total", "ratio")
    )
    graph.add_edges_from([("x", "band"), ("count", "fee")])
    graph.add_edges_from([("coin", "toss"), ("dose", "toss")])
    graph.add_edge("wait", "toss")
    graph.add_nodes_from(["rain", "set", "day"])
    graph.nodes["pair"]["columns"] = ["u", "v"]
    quick = {"x_bandwidth": 1.0, "y_bandwidth": 1.0, "regularization": 0.1}
    quick |= {"solver": "low_rank", "rank": 8}
    estimators = dict.fromkeys(["x", "count", "rain", "set", "toss"], kg.KCEF(**quick))
    estimators["pair"] = kg.KCEF(x_kernel=kg.CauchyKernel(), **quick)
    stated = {"coin": {"tails": 0.3, "heads": 0.7}, "wait": stats.gamma(2, scale=1.5), **FUNCTIONS}
    roles = {"weights": np.ones(len(table)), "counts": "rows"}
    model = kg.fit(table.assign(rows=1), graph, nodes=stated, estimator=estimators, **roles)
    forests = {name: with_forest(name) for name in ("step", "stripe")}
    observed = {"events": {"stay": "left"}, "exposure": {"visits": "years"}}
    followed = kg.fit(table, "x -> stay; x -> visits", **observed)
    with warnings.catch_warnings(action="ignore", category=kg.ExtrapolationWarning):
        model = model.replace({name: followed[name] for name in ("stay", "visits")})
        return model.replace(forests | {"pinched": with_layers()}).intervene({"set": 0.5})


def make_series():
    """A panel, and a model of it that holds every class of a series."""
    rng = np.random.default_rng(0)
    shape = (10, 16)
    table = pd.DataFrame(
        {
            "unit": np.arange(shape[0]).repeat(shape[1]),
            "day": rng.choice([2, 3, 5], shape).cumsum(axis=1).ravel(),
            "size": np.exp(rng.normal(0.1, 0.05, shape).cumsum(axis=1)).ravel(),
            "mood": rng.normal(size=shape).ravel(),
        }
    )
    order = {"time": "day", "groups": "unit"}
    graph = [(kg.History("size"), "size")]
    trend = next(p for p in kg.fit(table, graph, **order)["size"].parents if isinstance(p, Trend))
    features = [Surprise(trend), Spread(trend, 4.0, 0.1, 4.0), Wave("day", 1.0, 7.0, True)]
    graph += [(parent, "mood") for parent in (*features, Mean("mood", 3.0), "mood[-1]", "day")]
    return table, kg.fit(table, graph, **order)


def write_series():
    table, model = make_series()
    rows = table.head(8)
    model.save(FOLDER / f"series-{VERSION}.kcef")
    expected = {"rows": rows.to_dict("list"), "logpdf": model.logpdf(rows).tolist()}
    (FOLDER / f"series-{VERSION}.json").write_text(json.dumps(expected, indent=1) + "\n")


def field_names():
    return {tag: sorted(record.fields) for tag, record in RECORDS.items()}


def main():
    table = make_table()
    model, rows = make_model(table), table.head(8).assign(set=0.5)
    model.save(FOLDER / f"version-{VERSION}.kcef")
    expected = {
        "fields": field_names(),
        "rows": rows.to_dict("list"),
        "logpdf": model.logpdf(rows, by_node=True).to_dict("list"),
    }
    (FOLDER / f"version-{VERSION}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
    write_series()

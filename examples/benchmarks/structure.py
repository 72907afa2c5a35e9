"""Learned graphs against pgmpy's hill climbing with Gaussian BIC, by structural Hamming distance.

The distance counts the pairs of nodes whose edge is missing, extra or reversed. With --data, both
methods also run on the protein signalling table of Sachs et al. (2005).
"""

import time
import warnings
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
from common import parser, print_table, run
from protocol import find

import kcef_graph as kg

NODES, EDGE_SHARE = 10, 1 / 3
FAMILIES = ("additive", "heteroscedastic", "interacting", "linear Gaussian")


def random_function(rng, inputs):
    """A draw from a Gaussian process of unit length scale, standardised over the rows."""
    frequencies = rng.normal(size=(inputs.shape[1], 50))
    values = np.cos(inputs @ frequencies + rng.uniform(0, 2 * np.pi, 50)) @ rng.normal(size=50)
    return (values - values.mean()) / values.std()


def mechanism(rng, family, parents):
    noise = rng.uniform(0.3, 0.7) * rng.normal(size=len(parents))
    count = parents.shape[1]
    if family == "linear Gaussian":
        return parents @ (rng.uniform(0.4, 1, count) * rng.choice([-1, 1], count)) + noise
    if family == "interacting":
        return random_function(rng, parents / count**0.25) + noise
    if family == "heteroscedastic":
        noise *= np.exp(0.5 * random_function(rng, parents[:, :1]))
    return sum(random_function(rng, column[:, None]) for column in parents.T) + noise


def generate(family, seed, rows):
    """A table and its graph. Neither the order nor the variance of the columns is a hint."""
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    names = [f"x{k}" for k in rng.permutation(NODES)]
    graph, table = nx.empty_graph(names, nx.DiGraph), pd.DataFrame(index=range(rows))
    graph.add_edges_from(pair for pair in combinations(names, 2) if rng.random() < EDGE_SHARE)
    for name in names:
        parents = table[list(graph.predecessors(name))].to_numpy()
        values = mechanism(rng, family, parents) if parents.size else rng.normal(size=rows)
        table[name] = (values - values.mean()) / values.std()
    return table[sorted(names)], graph


def hill_climbing(table):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.estimators import HillClimbSearch

        return HillClimbSearch(table).estimate(scoring_method="bic-g", show_progress=False)


METHODS = {"learn_graph": kg.learn_graph, "pgmpy": hill_climbing}


def errors(learned, truth):
    """The numbers of missing, extra and reversed edges."""
    found, true = set(learned.edges()), set(truth.edges())
    reversed_ = len({(child, parent) for parent, child in found} & true)
    return len(true - found) - reversed_, len(found - true) - reversed_, reversed_


def measure(method, table, truth):
    start = time.process_time()
    counts = errors(METHODS[method](table), truth)
    return sum(counts), *counts, time.process_time() - start


def main():
    options = parser(__doc__, data="optional")
    options.add_argument("--graphs", type=int, default=10, help="graphs per family (default: 10)")
    options.add_argument("--rows", type=int, default=1000)
    options.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = options.parse_args()
    problems = {
        family: [generate(family, seed, options.rows) for seed in range(options.graphs)]
        for family in FAMILIES
    }
    if options.data:
        table = pd.read_csv(find(options.data, "sachs"))
        truth = nx.DiGraph(pd.read_csv(find(options.data, "sachs_edges")).to_numpy().tolist())
        problems |= {"Sachs": [(table, truth)], "Sachs, logarithms": [(np.log(table), truth)]}
    rows = []
    for name, cases in problems.items():
        edges = np.mean([truth.number_of_edges() for _, truth in cases])
        for method in options.methods:
            results = run(measure, [(method, *case) for case in cases], options.jobs)
            rows.append([name, edges, method, *np.mean(results, axis=0)])
    header = ["data", "true edges", "method", "distance", "missing", "extra", "reversed", "CPU s"]
    print_table(header, rows, digits=1)


if __name__ == "__main__":
    main()

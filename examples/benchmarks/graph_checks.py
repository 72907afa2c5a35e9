"""How often `check_graph` rejects a true graph, and finds an edge that was dropped from it.

python examples/benchmarks/graph_checks.py --tables 100
"""

import common
import networkx as nx
import numpy as np
from networks import network

import kcef_graph as kg


def measure(seed):
    table, edges = network(10, curved=True, seed=seed)
    graph = nx.DiGraph(edges)
    rejected = not kg.check_graph(table, graph)["ok"].all()
    graph.remove_edge(*(dropped := edges[np.random.default_rng(seed).integers(len(edges))]))
    first = kg.check_graph(table, graph).iloc[0]
    return (
        rejected,
        not first["ok"],
        not first["ok"] and {first["node"], first["other"]} == set(dropped),
    )


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--tables", type=int, default=100)
    options = parser.parse_args()
    shares = np.mean(
        common.run(measure, [(k,) for k in range(options.tables)], options.jobs), axis=0
    )
    common.print_table(
        ["true graph rejected", "wrong graph rejected", "its edge named first"], [shares]
    )

"""How the CPU seconds of `impute` grow with the size and the depth of a graph.

    python examples/benchmarks/imputation_growth.py

The nodes are stated, so that each costs the same in every graph.
"""

import time

import common
import numpy as np
from networks import hide
from scipy import stats

import kcef_graph as kg

ROWS = 1200
SIZES = (15, 150)


def linear(*parents):
    return stats.Normal(mu=0.8 * sum(parents) / len(parents), sigma=0.6)


def seconds(size, is_chain):
    """A chain shows only its last node. A random network hides a tenth of its cells."""
    rng, nodes = np.random.default_rng(0), {"x0": stats.norm()}
    for child in range(1, size):
        parents = [child - 1] if is_chain else rng.choice(child, min(child, 2), replace=False)
        nodes[f"x{child}"] = kg.Law(linear, parents=[f"x{k}" for k in parents])
    model = kg.define(nodes)
    table = model.sample(ROWS, rng=rng)
    gapped = table.iloc[:, -1:].reindex(columns=table.columns) if is_chain else hide(table, 0.1)
    start = time.process_time()
    model.impute(gapped, rng=rng)
    return time.process_time() - start


if __name__ == "__main__":
    common.parser(__doc__, data=None).parse_args()
    seconds(3, is_chain=False)  # imports what the others need
    graphs = {"random network, a tenth hidden": False, "chain, only its end seen": True}
    rows = [[name, *(seconds(size, own) for size in SIZES)] for name, own in graphs.items()]
    common.print_table(["graph", *(f"{size} nodes" for size in SIZES)], rows)

"""Held-out negative log-likelihood of the default and of its peers, on the same splits.

    python examples/benchmarks/accuracy.py --data DIR [--peers best|all|none] [--tables ...]

`best` runs on each table only the peer that won there in a wider survey, and `all` runs every one.
"""

import time

import common
import numpy as np
import protocol
from mass import worst_mass_error
from peer_scores import PEERS

import kcef_graph as kg

CHECKED_ROWS = 3
NETWORKS = "5 mixture networks"
# The kind of task, its splits and its best peer.
TABLES = {
    "BostonHousing": ("conditional", 5, NETWORKS),
    "GAGurine": ("conditional", 5, NETWORKS),
    "abalone": ("conditional", 2, NETWORKS),
    "airfoil": ("conditional", 2, NETWORKS),
    "concrete": ("conditional", 2, NETWORKS),
    "energy": ("conditional", 2, "conditional KDE"),
    "engel": ("conditional", 5, NETWORKS),
    "geyser": ("conditional", 5, NETWORKS),
    "heights": ("conditional", 5, "linear Gaussian"),
    "kin8nm": ("conditional", 2, NETWORKS),
    "mcycle": ("conditional", 5, "Gaussian process"),
    "power_plant": ("conditional", 2, "conditional KDE"),
    "yacht": ("conditional", 2, NETWORKS),
    "parkinsons": ("joint", 2, "Gaussian mixture"),
    "red_wine": ("joint", 2, "Gaussian mixture"),
    "sachs": ("joint", 2, "vine copula"),
    "white_wine": ("joint", 2, "MAF"),
}


def measure(kind, train, test):
    """One split's negative log-likelihood, CPU seconds to fit, and worst error of total mass."""
    start = time.process_time()
    if kind == "joint":
        model = kg.fit(train, columns=common.continuous(train))
        seconds, logs = time.process_time() - start, model.logpdf(test)
        nodes = [model[name] for name in model]
    else:
        nodes = [common.fit_last(train)]
        seconds, logs = (
            time.process_time() - start,
            nodes[0].given(test[:, :-1]).logpdf(test[:, -1]),
        )
    # A faulty normaliser would flatter the likeliest rows most.
    rows = test[np.argsort(-logs)[:CHECKED_ROWS]]
    error = max(worst_mass_error(node, rows[:, : len(node.parents)]) for node in nodes)
    return -logs.mean(), seconds, error


def compared(data, table, peers):
    kind, count, best = TABLES[table]
    splits = list(protocol.splits(protocol.find(data, table), count))
    nll, seconds, errors = np.transpose([measure(kind, *split) for split in splits])
    names = {"best": [best], "all": PEERS[kind], "none": []}[peers]
    theirs = [-np.mean([PEERS[kind][name](*split).mean() for split in splits]) for name in names]
    figure, name = min(zip(theirs, names, strict=True), default=(None, None))
    return table, kind, nll.mean(), figure, name, f"{seconds.mean():.1f}", f"{errors.max():.0e}"


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--peers", default="best", choices=["best", "all", "none"])
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    tasks = [(options.data, table, options.peers) for table in options.tables]
    header = ["table", "kind", "ours", "best peer", "peer", "fit (s)", "mass error"]
    common.print_table(header, common.run(compared, tasks, options.jobs), digits=3)

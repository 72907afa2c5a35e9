"""Held-out negative log-likelihood of the default, beside the best peer on each table.

    python examples/benchmarks/accuracy.py --data DIR

The peers' figures are in peers.csv beside this script; peer_figures.py makes its rows.
"""

import time
from pathlib import Path

import common
import numpy as np
import pandas as pd
import protocol
from mass import worst_mass_error

import kcef_graph as kg

CHECKED_ROWS = 3
PEERS = Path(__file__).with_name("peers.csv")


def measure(path, kind, split, estimator=None):
    """One split's negative log-likelihood, CPU seconds to fit, and worst error of total mass."""
    train, test = list(protocol.splits(path, split + 1))[-1]
    start = time.process_time()
    if kind == "joint":
        model = kg.fit(train, columns=common.continuous(train), estimator=estimator)
        seconds, logs = time.process_time() - start, model.logpdf(test)
        nodes = [model[name] for name in model]
    else:
        nodes = [common.fit_last(train, estimator)]
        seconds, logs = (
            time.process_time() - start,
            nodes[0].given(test[:, :-1]).logpdf(test[:, -1]),
        )
    # A faulty normaliser would flatter the likeliest rows most.
    rows = test[np.argsort(-logs)[:CHECKED_ROWS]]
    error = max(worst_mass_error(node, rows[:, : len(node.parents)]) for node in nodes)
    return -logs.mean(), seconds, error


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--peers", type=Path, default=PEERS, help="other figures, as in peers.csv")
    parser.add_argument("--tables", nargs="+", help="only these tables")
    options = parser.parse_args()
    peers = pd.read_csv(options.peers).sort_values(["kind", "task", "nll"])
    best = peers.drop_duplicates("task")
    best = best[best.task.isin(options.tables or best.task)]
    tasks = [
        (protocol.find(options.data, table.task), table.kind, split)
        for table in best.itertuples()
        for split in range(table.splits)
    ]
    results = np.array(common.run(measure, tasks, options.jobs))
    rows = []
    for table, own in zip(best.itertuples(), np.split(results, best.splits.cumsum()), strict=False):
        nll, seconds, _ = own.mean(axis=0)
        fit, error = f"{seconds:.1f}", f"{own[:, 2].max():.0e}"
        rows.append(
            [table.task, table.kind, nll, table.nll, table.peer, table.nll - nll, fit, error]
        )
    header = ["table", "kind", "ours", "best peer", "peer", "lead", "fit (s)", "mass error"]
    common.print_table(header, rows, digits=3)


if __name__ == "__main__":
    main()

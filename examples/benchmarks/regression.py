"""RMSE and likelihood on the splits of Hernández-Lobato and Adams, beside TabPFN v2's as published.

    python examples/benchmarks/regression.py --data DIR [TABLE ...] [--seeds 1] [--no-forest]

DIR/regression/test_rows.json lists each split's test rows. With several seeds, each also shuffles
the training rows, and the spread is the deviation of a table's figure over the seeds.
"""

import json
import time
import warnings

import common
import numpy as np
import pandas as pd
import protocol

import kcef_graph as kg

TABPFN = {
    "yacht": (-0.73, 0.417),
    "kin8nm": (-1.27, 0.0704),
    "power_plant": (2.28, 3.00),
    "concrete": (2.21, 3.86),
    "energy": (0.15, 0.423),
    "protein": (1.73, 3.53),
}
"""From an unreviewed thesis, ayhamo/Probabilistic_Point_Estimations on GitHub; not run again."""


def measure(path, test_rows, seed, estimator):
    warnings.simplefilter("ignore")
    table = pd.read_csv(path).astype(float)
    train, test = table.drop(index=test_rows), table.iloc[test_rows]
    *parents, response = table.columns
    train, start = train.sample(frac=1, random_state=seed) if seed else train, time.process_time()
    kinds = dict.fromkeys(table.columns, kg.Continuous())
    node = kg.fit_conditional(
        train[parents], train[response], columns=kinds, estimator=estimator, rng=seed
    )
    seconds, law = time.process_time() - start, node.given(test[parents])
    error = np.sqrt(np.mean((law.mean() - test[response]) ** 2))
    return -law.logpdf(test[response]).mean(), error, seconds


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABPFN))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-forest", action="store_true")
    options = parser.parse_args()
    estimator = kg.KCEF(forest=not options.no_forest)
    splits, rows = json.loads((options.data / "regression" / "test_rows.json").read_text()), []
    for name in options.tables:
        path, seeds = protocol.find(options.data, name), range(options.seeds)
        tasks = [(path, test_rows, seed, estimator) for seed in seeds for test_rows in splits[name]]
        found = np.reshape(common.run(measure, tasks, options.jobs), (len(seeds), -1, 3)).mean(1)
        nll, error, seconds = found[0]
        nll_spread, error_spread, _ = pd.DataFrame(found).std()
        their_nll, their_error = TABPFN[name]
        rows.append([name, nll, nll_spread, their_nll, error, error_spread, their_error, seconds])
    header = ["table", "−log p", "spread", "TabPFN", "RMSE", "spread", "TabPFN", "seconds"]
    common.print_table(header, rows, digits=4)

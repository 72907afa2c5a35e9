"""How often 90% intervals hold new rows, after a fit to noisy copies of a few records.

python examples/benchmarks/near_copies.py
"""

import warnings

import common
import numpy as np

import kcef_graph as kg

TABLES = [(150, 3, 0.01), (150, 3, 0.1), (150, 3, 0.2), (40, 10, 0.02), (1000, 2, 0.05)]
"""Records, copies of each, and the deviation of the noise."""


def records(count, rng):
    values = rng.normal(size=(count, 4))
    values[:, -1] += values[:, 0]
    return values


def coverage(count, copies, noise, seed):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    rng = np.random.default_rng(seed)
    table = rng.normal(records(count, rng).repeat(copies, axis=0), noise)
    new = records(2000, rng)
    ranks = common.fit_last(table).given(new[:, :-1]).cdf(new[:, -1])
    return np.mean(np.abs(ranks - 0.5) < 0.45)


if __name__ == "__main__":
    options = common.parser(__doc__, data=None).parse_args()
    rows = [
        [*table, np.mean(common.run(coverage, [(*table, k) for k in range(5)], options.jobs))]
        for table in TABLES
    ]
    common.print_table(["records", "copies", "noise", "coverage"], rows)

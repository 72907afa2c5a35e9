"""What a fifth of the cells missing costs, in held-out nats and in time.

python examples/benchmarks/gaps.py
"""

import time
import warnings

import common
import numpy as np
from networks import hide, network

import kcef_graph as kg


def measure(seed):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    table, _ = network(12, curved=True, rows=4000, seed=seed)
    figures = []
    for train in (table[:1000], hide(table[:1000], 0.2, seed)):
        start = time.process_time()
        model = kg.fit(train)
        seconds = time.process_time() - start
        figures.append((-model.logpdf(table[1000:]).mean(), seconds))
    (whole, quick), (gappy, slow) = figures
    return [seed, whole, gappy, gappy - whole, slow / quick]


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rows = common.run(measure, [(seed,) for seed in range(options.seeds)], options.jobs)
    rows.append(["mean", *np.mean(rows, axis=0)[1:]])
    common.print_table(["network", "complete", "with gaps", "cost", "times as long"], rows)

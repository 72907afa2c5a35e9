"""How often `kg.diagnose` flags HMC with and without jumps, on the one-parent known laws.

python examples/benchmarks/false_alarms.py
"""

import warnings

import common
import numpy as np
from laws import LAWS

import kcef_graph as kg

NAMES = ("fork", "islands", "heavy", "wave")


def flagged(name, runs):
    warnings.simplefilter("ignore", kg.SamplingWarning)
    x, y, _ = LAWS[name](np.random.default_rng(0), 1500)
    model, cells = kg.fit({"x": x[:, 0], "y": y}), [name]
    for sampler, count in ((kg.HMC(), runs), (kg.HMC(jumps=False), runs // 5)):
        chains = (model.sample_chains(sampler=sampler, rng=seed) for seed in range(count))
        cells.append(f"{sum(not kg.diagnose(idata).ok.all() for idata in chains)} of {count}")
    return cells


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    rows = common.run(flagged, [(name, options.runs) for name in NAMES], options.jobs)
    common.print_table(["law", "default", "`jumps=False`"], rows)

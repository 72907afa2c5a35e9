"""The default's KL divergence from five known laws, and its HMC draws against its own cdf.

python examples/benchmarks/known_laws.py
"""

import common
import numpy as np
from laws import LAWS
from scipy import stats

import kcef_graph as kg

TRAINING_ROWS, TEST_ROWS, SEEDS = 1500, 20_000, 10


def fit(name, seed, estimator=None):
    """A node fitted to a law, and fresh rows of that law with their true log-density."""
    rng = np.random.default_rng(seed)
    x, y, _ = LAWS[name](rng, TRAINING_ROWS)
    return kg.fit_conditional(x, y, estimator=estimator), *LAWS[name](rng, TEST_ROWS)


def measure(name, seed):
    node, x, y, truth = fit(name, seed)
    law = node.given(x)
    ranks = law.cdf(law.sample(rng=seed))
    return np.mean(truth - law.logpdf(y)), stats.kstest(ranks, "uniform").pvalue


def main():
    options = common.parser(__doc__, data=None).parse_args()
    tasks = [(name, seed) for name in LAWS for seed in range(SEEDS)]
    results = np.reshape(common.run(measure, tasks, options.jobs), (len(LAWS), SEEDS, 2))
    rows = [
        [name, kl.mean(), kl.std(ddof=1), kl.max(), pvalues.min()]
        for name, (kl, pvalues) in zip(LAWS, results.mT, strict=True)
    ]
    common.print_table(["law", "KL", "spread", "worst", "least KS p-value"], rows, digits=3)


if __name__ == "__main__":
    main()

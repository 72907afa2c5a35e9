"""Imputing a hidden tenth of red wine's held-out cells, beside scikit-learn's IterativeImputer.

python examples/benchmarks/imputation.py --data DIR
"""

import warnings

import common
import numpy as np
import protocol
from isolated import timed
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import kcef_graph as kg

DRAWS, SPLITS = 19, 2
"""The least and the greatest of 19 draws enclose a new one with probability 0.9 exactly."""


def scores(draws, truth):
    """The fair estimate of the CRPS, and the coverage of 90% intervals."""
    draws = np.sort(draws, axis=0)
    half_gap = (2 * np.arange(DRAWS) - DRAWS + 1) @ draws / (DRAWS * (DRAWS - 1))
    crps = np.mean(np.abs(draws - truth).mean(axis=0) - half_gap)
    return crps, np.mean((draws[0] <= truth) & (truth <= draws[-1]))


def measure(train, test):
    """For our imputer and then scikit-learn's: CRPS, coverage and seconds a table."""
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    hidden = np.random.default_rng(0).random(test.shape) < 0.1
    copies = np.tile(np.where(hidden, np.nan, test), (DRAWS, 1))
    model = kg.fit(train, columns=common.continuous(train))
    peer = IterativeImputer(sample_posterior=True, random_state=0).fit(train)
    results = timed(model.impute, copies, rng=0), timed(peer.transform, copies)
    return [
        [*scores(np.reshape(filled, (DRAWS, *test.shape))[:, hidden], test[hidden]), time / DRAWS]
        for filled, time in results
    ]


def main():
    options = common.parser(__doc__).parse_args()
    splits = protocol.splits(protocol.find(options.data, "red_wine"), SPLITS)
    ours, peer = np.mean(common.run(measure, splits, options.jobs), axis=0)
    rows = [["kcef-graph", *ours], ["IterativeImputer", *peer]]
    common.print_table(["imputer", "CRPS", "90% coverage", "seconds a table"], rows, digits=3)


if __name__ == "__main__":
    main()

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

DRAWS = 39
"""The 2nd and the 38th of 39 draws enclose a new one with probability 0.9 exactly."""


def scores(draws, truth):
    """The fair estimate of the CRPS, and the coverage of 90% intervals."""
    draws = np.sort(draws, axis=0)
    half_gap = (2 * np.arange(DRAWS) - DRAWS + 1) @ draws / (DRAWS * (DRAWS - 1))
    crps = np.mean(np.abs(draws - truth).mean(axis=0) - half_gap)
    return crps, np.mean((draws[1] <= truth) & (truth <= draws[-2]))


def main():
    options = common.parser(__doc__).parse_args()
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    train, test = next(protocol.splits(protocol.find(options.data, "red_wine"), 1))
    hidden = np.random.default_rng(0).random(test.shape) < 0.1
    copies = np.tile(np.where(hidden, np.nan, test), (DRAWS, 1))
    model = kg.fit(train, columns=common.continuous(train))
    imputers = {
        "kcef-graph": lambda rows: model.impute(rows, rng=0),
        "IterativeImputer": IterativeImputer(sample_posterior=True, random_state=0)
        .fit(train)
        .transform,
    }
    rows = []
    for name, impute in imputers.items():
        filled, seconds = timed(impute, copies)
        draws = np.reshape(filled, (DRAWS, *test.shape))[:, hidden]
        rows.append([name, *scores(draws, test[hidden]), f"{seconds / DRAWS:.2f}"])
    common.print_table(["imputer", "CRPS", "90% coverage", "seconds a table"], rows, digits=3)


if __name__ == "__main__":
    main()

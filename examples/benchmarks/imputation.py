"""Imputing a hidden fifth of a table's cells five times, beside miceforest and scikit-learn.

    python examples/benchmarks/imputation.py --data DIR [--alone]

Each imputer learns from the table with its gaps, and its CPU time includes that. The script uses
only the public interface, so it runs against any release.
"""

import time
import warnings

import common
import numpy as np
import pandas as pd
import protocol
from networks import hide

import kcef_graph as kg

TABLES, ROWS, HIDDEN, DRAWS = ("red_wine", "concrete", "sachs"), 800, 0.2, 5


def by_kcef(table):
    model = kg.fit(table)
    return [model.impute(table, rng=seed) for seed in range(DRAWS)]


def by_miceforest(table):
    from miceforest import ImputationKernel

    kernel = ImputationKernel(table, num_datasets=DRAWS, random_state=0)
    kernel.mice(4, num_threads=1)
    return [kernel.complete_data(k) for k in range(DRAWS)]


def by_sklearn(table):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    imputers = (IterativeImputer(sample_posterior=True, random_state=k) for k in range(DRAWS))
    return [imputer.fit_transform(table) for imputer in imputers]


IMPUTERS = {"kcef-graph": by_kcef, "miceforest": by_miceforest, "IterativeImputer": by_sklearn}


def crps(draws, truth):
    """The fair estimate, which does not depend on the number of draws."""
    half_gap = (2 * np.arange(DRAWS) - DRAWS + 1) @ np.sort(draws, axis=0) / (DRAWS * (DRAWS - 1))
    return np.mean(np.abs(draws - truth).mean(axis=0) - half_gap)


def measure(path, imputers):
    """For each imputer, the CRPS in standard deviations, and the seconds."""
    warnings.simplefilter("ignore")
    table = pd.read_csv(path).drop_duplicates().astype(float)
    table = table.sample(min(ROWS, len(table)), random_state=0, ignore_index=True)
    table.columns = [f"c{k}" for k in range(table.shape[1])]  # LightGBM refuses some names
    gapped, deviations = hide(table, HIDDEN), table.std().to_numpy()
    hidden, cells = gapped.isna().to_numpy(), [path.stem]
    for name in imputers:
        start = time.process_time()
        filled = np.array(IMPUTERS[name](gapped), dtype=float) / deviations
        seconds = time.process_time() - start
        score = crps(filled[:, hidden], (table.to_numpy() / deviations)[hidden])
        cells.append(f"{score:.3f}, {seconds:.1f} s")
    return cells


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--alone", action="store_true", help="leave out the other imputers")
    options = parser.parse_args()
    names = list(IMPUTERS)[: 1 if options.alone else None]
    tasks = [(protocol.find(options.data, name), names) for name in TABLES]
    common.print_table(["table", *names], common.run(measure, tasks, options.jobs))

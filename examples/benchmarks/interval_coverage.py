"""How often 95% intervals from `bootstrap` hold the truth, over simulated studies.

python examples/benchmarks/interval_coverage.py --studies 200
"""

import warnings

import common
import numpy as np
import pandas as pd
from scipy import special, stats

import kcef_graph as kg

ROWS, IMPUTATIONS, REPLICATES = 300, 10, 20
QUANTILE, AT = 0.75, 0.5


def study(rng, size=1):
    """y = x + noise, both standard normal. Half of each one's variance is shared in a group."""
    group = np.arange(ROWS) // size
    x, noise = (rng.normal(size=(2, ROWS))[:, group] + rng.normal(size=(2, ROWS))) / np.sqrt(2)
    return pd.DataFrame({"x": x, "y": x + noise}), group


def by_rubins_rules(seed):
    """The mean of x and the slope of y, where x is missing more often at a high y."""
    rng = np.random.default_rng(seed)
    table, _ = study(rng)
    table["x"] = table.x.mask(rng.random(ROWS) < special.expit(table.y - 1))
    estimates, variances = [], []
    for k, model in enumerate(kg.fit(table).bootstrap(table, IMPUTATIONS, rng=seed)):
        filled = model.impute(table, rng=k)
        line = stats.linregress(filled.x, filled.y)
        estimates.append([filled.x.mean(), line.slope])
        variances.append([filled.x.sem() ** 2, line.stderr**2])
    between = (1 + 1 / IMPUTATIONS) * np.var(estimates, axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    degrees = (IMPUTATIONS - 1) * (total / between) ** 2
    return np.mean(estimates, axis=0) - [0, 1], np.sqrt(total), stats.t.ppf(0.975, degrees)


def by_bootstrap(seed, size):
    """The mean of x, and a quantile of y at one x."""
    table, group = study(np.random.default_rng(seed), size)
    groups = group if size > 1 else None

    def answers(model):
        return np.r_[model["x"].given().mean(), model["y"].given({"x": AT}).ppf(QUANTILE)]

    model = kg.fit(table, groups=groups)
    replicates = model.bootstrap(table, REPLICATES, groups=groups, rng=seed)
    errors = np.std(list(map(answers, replicates)), axis=0, ddof=1)
    misses = answers(model) - [0, AT + stats.norm.ppf(QUANTILE)]
    return misses, errors, np.full(2, stats.t.ppf(0.975, REPLICATES - 1))


METHODS = {
    "Rubin's rules": (by_rubins_rules, (), ("mean", "slope")),
    "bootstrap": (by_bootstrap, (1,), ("mean", "quantile")),
    "bootstrap, groups of 5": (by_bootstrap, (5,), ("mean", "quantile")),
}


def quietly(method, seed):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    return METHODS[method][0](seed, *METHODS[method][1])


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--methods", type=int, nargs="+", default=range(len(METHODS)))
    options, rows = parser.parse_args(), []
    for method in np.array(list(METHODS))[options.methods]:
        results = common.run(quietly, [(method, k) for k in range(options.studies)], options.jobs)
        by_quantity = np.transpose(results, (2, 1, 0))
        for name, (miss, error, factor) in zip(METHODS[method][2], by_quantity, strict=True):
            covered = np.mean(np.abs(miss) < factor * error)
            rows.append([method, name, covered, miss.mean(), miss.std(), error.mean()])
    header = ["method", "quantity", "coverage", "bias", "spread", "mean standard error"]
    common.print_table(header, rows, digits=3)

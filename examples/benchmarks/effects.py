"""How often the 95% intervals of effects hold the truth, in confounded studies of 800 rows.

python examples/benchmarks/effects.py --studies 200 [--laws weak skewed count binary median dose]
"""

import warnings

import common
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import kcef_graph as kg

ROWS, DOSES = 800, np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
EDGES = [(name, child) for name in "abcd" for child in "ty"] + [("t", "y")]
MEANS = {
    "weak": lambda x, t: np.sin(x[0]) + 0.5 * x[1] + 0.3 * t,
    "skewed": lambda x, t: np.exp(0.4 * x[0] + 0.3 * x[2] + 0.3 * t),
    "count": lambda x, t: np.exp(0.4 * x[0] - 0.2 * x[1] ** 2 - 0.25 * t),
    "binary": lambda x, t: special.expit(x[0] + 0.5 * x[1] * x[2] - 0.4 * t),
    "dose": lambda x, t: np.sin(1.5 * t) + 0.3 * t * x[2] + np.tanh(x[0]) + 0.5 * x[1],
}
NOISES = {
    "weak": lambda mean, rng: mean + 1.5 * rng.normal(size=ROWS),
    "skewed": lambda mean, rng: mean * rng.exponential(size=ROWS),
    "count": lambda mean, rng: rng.poisson(mean),
    "binary": lambda mean, rng: rng.binomial(1, mean),
    "dose": lambda mean, rng: mean + rng.gumbel(-np.euler_gamma * 0.7, 0.7, ROWS),
}


def study(law, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, ROWS))
    pull = 0.8 * x[0] - 0.4 * x[1]
    t = (
        0.5 * pull + rng.normal(size=ROWS)
        if law == "dose"
        else rng.binomial(1, special.expit(pull))
    )
    return pd.DataFrame(x.T, columns=list("abcd")).assign(t=t, y=NOISES[law](MEANS[law](x, t), rng))


def truth(law):
    """`median` is the effect on the median of the skewed outcome."""
    x = np.random.default_rng(0).normal(size=(4, 400_000))
    if law == "dose":
        return np.array([MEANS[law](x, dose).mean() for dose in DOSES])
    if law != "median":
        return np.mean(MEANS[law](x, 1) - MEANS[law](x, 0))
    control = stats.expon(scale=MEANS["skewed"](x, 0))
    return np.expm1(0.3) * optimize.brentq(lambda y: control.cdf(y).mean() - 0.5, 0.1, 5)


def estimate(law, seed):
    warnings.simplefilter("ignore", kg.DataWarning)
    table = study("skewed" if law == "median" else law, seed)
    if law == "dose":
        curve = kg.dose_response(table, EDGES, "t", "y", DOSES)
        return curve["value"].to_numpy(), (curve["upper"] - curve["value"]).to_numpy() / 1.96
    found = kg.effect(table, EDGES, "t", "y", quantile=0.5 if law == "median" else None)
    return found.value, found.error


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--laws", nargs="+", default=[*MEANS, "median"])
    options = parser.parse_args()
    print("| outcome | coverage | bias | spread | mean standard error |\n" + "|---" * 5 + "|")
    for law in options.laws:
        tasks = [(law, seed) for seed in range(options.studies)]
        values, errors = np.swapaxes(common.run(estimate, tasks, options.jobs), 0, 1)
        misses = values - truth(law)
        bias = max(np.atleast_1d(misses.mean(axis=0)), key=abs)
        figures = (
            np.mean(np.abs(misses) < 1.96 * errors),
            bias,
            misses.std(axis=0).mean(),
            errors.mean(),
        )
        print(f"| {law} |", *(f"{figure:.3f} |" for figure in figures), flush=True)

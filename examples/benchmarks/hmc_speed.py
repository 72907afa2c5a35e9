"""Our HMC against the paper's, per joint draw, on red wine with the full graph.

    python examples/benchmarks/hmc_speed.py --data DIR

The baseline takes each gradient as the direct kernel sum over the training rows, and runs 20
transitions of 10 to 100 leapfrog steps for each node of each draw (Arbel and Gretton, 2018).
Its coefficients are arbitrary, since they do not change its time.
"""

import common
import numpy as np
import protocol
from isolated import cpu_timed
from threadpoolctl import threadpool_limits

import kcef_graph as kg

DRAWS, BASELINE_DRAWS, TRANSITIONS, STEP = 10_000, 20, 20, 0.05


def direct_node(x_train, y_train, parents, rng):
    """One draw of one node, with bandwidths of 1 and the base N(0, 2²)."""
    beta = rng.normal(size=len(y_train)) / len(y_train)

    def terms(y):
        gap = y - y_train
        return gap, beta * np.exp(-0.5 * (np.square(x_train - parents).sum(axis=1) + gap**2))

    def log_density(y):
        return np.dot(*terms(y)) - y**2 / 8

    def gradient(y):
        gap, weights = terms(y)
        return weights @ (1 - gap**2) - y / 4

    y = 2 * rng.normal()
    for _ in range(TRANSITIONS):
        trial, momentum, force = y, rng.normal(), gradient(y)
        energy = momentum**2 / 2 - log_density(y)
        for _ in range(rng.integers(10, 101)):
            momentum += STEP / 2 * force
            trial += STEP * momentum
            force = gradient(trial)
            momentum += STEP / 2 * force
        if np.log(rng.random()) < energy - momentum**2 / 2 + log_density(trial):
            y = trial
    return y


def direct_draws(train, rng):
    draws = np.empty((BASELINE_DRAWS, train.shape[1]))
    for row in draws:
        for k in range(len(row)):
            row[k] = direct_node(train[:, :k].copy(), train[:, k].copy(), row[:k], rng)
    return draws


def main():
    options = common.parser(__doc__).parse_args()
    train, _ = next(protocol.splits(protocol.find(options.data, "red_wine"), 1))
    with threadpool_limits(1):
        model = kg.fit(train, columns=common.continuous(train))
        ours = cpu_timed(model.sample, DRAWS, rng=0)[1] / DRAWS
        direct = cpu_timed(direct_draws, train, np.random.default_rng(0))[1] / BASELINE_DRAWS
    sound = kg.diagnose(model.sample_chains(rng=0)).ok.all()
    header = ["ours (ms a draw)", "direct sum (ms a draw)", "ratio", "diagnosed sound"]
    common.print_table(header, [[1e3 * ours, 1e3 * direct, round(direct / ours), sound]])


if __name__ == "__main__":
    main()

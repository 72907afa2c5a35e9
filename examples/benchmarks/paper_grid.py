"""The synthetic grid of Arbel and Gretton (2018), by rows and by columns, full against Markov.

The law is the Markov chain p(x_i | x_(i-1)) = 1 + sin(2π x_i) sin(2π x_(i-1)) on the unit cube.
Each cell is the KL divergence from it to the fit, in nats per row, averaged over seeds.
"""

import numpy as np
from common import continuous, parser, print_table, run

import kcef_graph as kg

ESTIMATORS = {"paper": kg.KCEF.paper(), "default": kg.KCEF()}
GRAPHS = ("full", "markov")
TEST_ROWS = 2000


def link(previous, current):
    return 1 + np.sin(2 * np.pi * previous) * np.sin(2 * np.pi * current)


def draw(rng, n, d):
    table = rng.random((n, d))
    for k in range(1, d):
        waiting = np.arange(n)
        while waiting.size:
            table[waiting, k] = rng.random(waiting.size)
            height = link(table[waiting, k - 1], table[waiting, k])
            waiting = waiting[2 * rng.random(waiting.size) > height]
    return table


def divergence(method, graph, n, d, seed):
    rng = np.random.default_rng([n, d, seed])
    train, test = draw(rng, n, d), draw(rng, TEST_ROWS, d)
    model = kg.fit(train, graph, columns=continuous(train), estimator=ESTIMATORS[method])
    return np.mean(np.log(link(test[:, :-1], test[:, 1:])).sum(axis=1) - model.logpdf(test))


def main():
    options = parser(__doc__, data=None)
    options.add_argument("--rows", type=int, nargs="+", default=[100, 300, 1000], help="at d = 3")
    options.add_argument("--columns", type=int, nargs="+", default=[6, 12], help="at n = 300")
    options.add_argument("--methods", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    options.add_argument("--seeds", type=int, default=2)
    options = options.parse_args()
    fits = [(method, graph) for method in options.methods for graph in GRAPHS]

    def row(n, d):
        tasks = [(*fit, n, d, seed) for fit in fits for seed in range(options.seeds)]
        return [n, d, *np.reshape(run(divergence, tasks, options.jobs), (len(fits), -1)).mean(1)]

    sizes = [(n, 3) for n in options.rows] + [(300, d) for d in options.columns]
    print_table(["n", "d", *map(", ".join, fits)], (row(*size) for size in sizes))


if __name__ == "__main__":
    main()

"""How time, memory and accuracy grow with rows and columns, in CPU seconds on one thread.

python examples/benchmarks/scaling.py rows columns draws
"""

import warnings

import common
import numpy as np
from isolated import cpu_timed, isolated
from laws import chain

import kcef_graph as kg


def _fit_chain(rows, columns, graph):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    rng = np.random.default_rng(0)
    model, seconds = cpu_timed(kg.fit, chain(rng, rows, columns)[0], graph)
    test, truth = chain(np.random.default_rng(1), 50_000 // columns * 5, columns)
    return seconds, np.mean(truth - model.logpdf(test))


def _chains(sizes, graph):
    results = [isolated(_fit_chain, *size, graph) for size in sizes]
    rows = [
        [*size, f"{s:.0f}", kl, gib] for size, ((s, kl), gib) in zip(sizes, results, strict=True)
    ]
    common.print_table(["rows", "columns", f"{graph} fit (s)", "KL", "GiB"], rows, digits=4)


def _draw(size):
    model = kg.fit(chain(np.random.default_rng(0), 5000, 5)[0])
    return cpu_timed(model.sample, size, rng=0)[1]


def main():
    parser = common.parser(__doc__, data=None)
    parser.add_argument("parts", nargs="+", choices=["rows", "columns", "draws"])
    options = parser.parse_args()
    if "rows" in options.parts:
        _chains([(100_000, 5), (1_000_000, 5)], "full")
    if "columns" in options.parts:
        _chains([(500, 25), (500, 50), (500, 200)], "markov")
    if "draws" in options.parts:
        common.print_table(["draws", "seconds", "GiB"], [[10**6, *isolated(_draw, 10**6)]])


if __name__ == "__main__":
    main()

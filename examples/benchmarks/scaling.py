"""How time, memory and accuracy grow with rows and columns, in CPU seconds on one thread.

python examples/benchmarks/scaling.py rows columns draws
python examples/benchmarks/scaling.py tables --data DIR
"""

import warnings

import common
import numpy as np
import pandas as pd
import protocol
from isolated import cpu_timed, isolated
from laws import chain
from peers import nsf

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


def _fit_ours(path):
    return cpu_timed(kg.fit, pd.read_csv(path))[1]


def _fit_nsf(path, seconds):
    numbers = pd.read_csv(path).select_dtypes("number").sample(frac=1, random_state=0)
    return cpu_timed(nsf, ((numbers - numbers.mean()) / numbers.std()).to_numpy(), seconds)[1]


def _table(data, name):
    """NSF is stopped once it has clearly taken longer than we did."""
    path = protocol.find(data, name)
    ours, memory = isolated(_fit_ours, path)
    flow, _ = isolated(_fit_nsf, path, 1.2 * ours)
    return name, ours, memory, f"{'over ' * (flow > 1.2 * ours)}{flow:.0f}"


def main():
    parser = common.parser(__doc__, data="optional")
    parser.add_argument("parts", nargs="+", choices=["rows", "columns", "draws", "tables"])
    options = parser.parse_args()
    if "rows" in options.parts:
        _chains([(100_000, 5), (1_000_000, 5)], "full")
    if "columns" in options.parts:
        _chains([(500, 25), (500, 50), (500, 200)], "markov")
    if "draws" in options.parts:
        common.print_table(["draws", "seconds", "GiB"], [[10**6, *isolated(_draw, 10**6)]])
    if "tables" in options.parts:
        rows = [_table(options.data, name) for name in ("diamonds", "protein")]
        common.print_table(["table", "fit (s)", "GiB", "NSF (s)"], rows)


if __name__ == "__main__":
    main()

"""Time, memory and accuracy beside flows, a vine copula and a Gaussian mixture, in one run.

    python examples/benchmarks/speed.py --data DIR --picture speed.png

Every model sees the first split of each table, and we use the full graph. Imports and the start
of worker processes are not timed. Queries are short, so each counts at its best of three calls.
"""

import warnings
from itertools import product

import common
import joblib
import matplotlib.pyplot as plt
import numpy as np
import protocol
from isolated import isolated, timed
from peers import PEERS

import kcef_graph as kg

DRAWS, OURS = 10_000, "kcef-graph"


def _best(function, *arguments, **options):
    return min(timed(function, *arguments, **options)[1] for _ in range(3))


def _ours(train, test, jobs):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    warm_up = kg.fit(np.random.default_rng(0).normal(size=(50, 4 * jobs)), "markov", n_jobs=jobs)
    warm_up.sample(DRAWS, rng=0, n_jobs=jobs)
    model, fit = timed(kg.fit, train, columns=common.continuous(train), n_jobs=jobs)
    hmc = _best(model.sample, DRAWS, rng=0, n_jobs=jobs)
    inverse = _best(model.sample, DRAWS, sampler=kg.InverseCDF(), rng=0, n_jobs=jobs)
    score = _best(model.logpdf, model.sample(DRAWS, rng=0), n_jobs=jobs)
    return -model.logpdf(test).mean(), fit, hmc, inverse, score


def _peer(name, train, test):
    PEERS[name](train[:40, :2])
    (logpdf, sample), fit = timed(PEERS[name], train)
    draw = _best(sample, DRAWS)
    score = _best(logpdf, np.resize(test, (DRAWS, test.shape[1])))
    return -float(logpdf(test).mean()), fit, draw, np.nan, score


def measure(name, path, threads):
    train, test = next(protocol.splits(path, 1))
    return _ours(train, test, threads) if name == OURS else _peer(name, train, test)


def run_case(data, table, name, threads):
    figures, memory = isolated(measure, name, protocol.find(data, table), threads, threads=threads)
    return *figures, memory


def draw_picture(rows, path):
    tables = list(dict.fromkeys(row[0] for row in rows))
    figure, panels = plt.subplots(
        1, len(tables), figsize=(4.2 * len(tables), 3.4), squeeze=False, layout="constrained"
    )
    for table, axes in zip(tables, panels[0], strict=True):
        points = [(row[4], row[3], row[1]) for row in rows if row[0] == table and row[2] == 1]
        for place, (fit, nll, name) in enumerate(sorted(points)):
            axes.plot(fit, nll, "o", color="tab:red" if name == OURS else "tab:gray")
            # Neighbours are named on opposite sides, so that their names do not collide.
            offset = (0, -13 if place % 2 else 6)
            axes.annotate(name, (fit, nll), offset, textcoords="offset points", ha="center")
        axes.set(title=table, xlabel="seconds to fit, one thread")
        axes.set_xlim(0, 1.3 * axes.get_xlim()[1])
        axes.margins(y=0.12)
    panels[0, 0].set_ylabel("held-out −log p (lower is better)")
    figure.savefig(path, dpi=100)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=["red_wine", "parkinsons"])
    parser.add_argument("--models", nargs="+", default=[OURS, *PEERS])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, joblib.cpu_count()])
    parser.add_argument("--picture", help="where to draw accuracy against fit time")
    parser.add_argument("--repeats", type=int, default=1, help="rounds, of which the best counts")
    options = parser.parse_args()
    cases = list(product(options.tables, options.models, dict.fromkeys(options.threads)))
    rounds = [[run_case(options.data, *case) for case in cases] for _ in range(options.repeats)]
    best = np.min(rounds, axis=0).tolist()
    rows = [
        [*case, *(None if np.isnan(figure) else figure for figure in figures)]
        for case, figures in zip(cases, best, strict=True)
    ]
    header = ["table", "model", "threads", "−log p", "fit", "draw", "inverse cdf", "logpdf", "GiB"]
    common.print_table(header, rows)
    if options.picture:
        draw_picture(rows, options.picture)


if __name__ == "__main__":
    main()

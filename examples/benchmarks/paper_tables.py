"""Held-out negative log-likelihood on the tables of Arbel and Gretton (2018), by their protocol.

An R table's last column is modelled given its others, on half splits. A UCI table is modelled
whole, in its own column order, with a tenth held out. Each cell is the mean over splits ± its
standard error, then the median.
"""

import warnings

import lscde
import numpy as np
from common import continuous, fit_last, parser, print_table, run
from protocol import find, paper_splits

import kcef_graph as kg

# The paper's figures for KCEF and LSCDE.
CONDITIONAL = {
    "caution": (0.99, 1.19),
    "ftcollinssnow": (1.46, 1.56),
    "highway": (1.17, 1.98),
    "heights": (1.27, 1.30),
    "sniffer": (0.33, 0.48),
    "snowgeese": (0.72, 1.39),
    "GAGurine": (0.46, 0.70),
    "geyser_duration": (1.21, 0.70),
    "topo": (0.67, 0.83),
    "BostonHousing": (0.30, 1.13),
    "CobarOre": (3.42, 1.61),
    "engel": (0.18, 0.76),
    "mcycle": (0.56, 0.93),
    "BigMac2003": (0.59, 1.63),
}
JOINT = {"red_wine": (11.8, 14.43), "white_wine": (13.05, 13.59), "parkinsons": (2.86, 15.89)}
JOINT_MARKOV = {"red_wine": (13.31, None), "white_wine": (14.36, None), "parkinsons": (5.53, None)}
ESTIMATORS = {"paper": kg.KCEF.paper(), "default": kg.KCEF()}
METHODS = (*ESTIMATORS, "lscde")


def conditional_loss(method, train, test):
    if method == "lscde":
        return -lscde.logpdf(train, test).mean()
    with warnings.catch_warnings(action="ignore", category=kg.ExtrapolationWarning):
        return -fit_last(train, ESTIMATORS[method]).given(test[:, :-1]).logpdf(test[:, -1]).mean()


def joint_loss(method, train, test, graph):
    if method == "lscde":
        nodes = range(train.shape[1])
        families = [slice(0 if graph == "full" else max(k - 1, 0), k + 1) for k in nodes]
        return sum(conditional_loss(method, train[:, some], test[:, some]) for some in families)
    model = kg.fit(train, graph, columns=continuous(train), estimator=ESTIMATORS[method])
    with warnings.catch_warnings(action="ignore", category=kg.ExtrapolationWarning):
        return -model.logpdf(test).mean()


def without_copies(train, test):
    seen = set(map(tuple, train))
    return train, test[[tuple(row) not in seen for row in test]]


def summarise(losses):
    if len(losses) == 1:
        return f"{losses[0]:.2f}"
    error = np.std(losses, ddof=1) / np.sqrt(len(losses))
    return f"{np.mean(losses):.2f} ± {error:.2f} ({np.median(losses):.2f})"


def measure(name, options):
    """One printed row."""
    path = find(options.data, name)
    if name in CONDITIONAL:
        published, loss, extra = CONDITIONAL[name], conditional_loss, ()
        splits = list(paper_splits(path, options.splits or 20))
    else:
        published = (JOINT if options.graph == "full" else JOINT_MARKOV)[name]
        loss, extra = joint_loss, (options.graph,)
        splits = list(paper_splits(path, options.splits or 1, test_share=0.1))
    if options.unseen:
        splits = [without_copies(*split) for split in splits]
    cells = [
        summarise(run(loss, [(method, *split, *extra) for split in splits], options.jobs))
        for method in options.methods
    ]
    return [name, len(splits), *published, *cells]


def main():
    tables = [*CONDITIONAL, *JOINT]
    options = parser(__doc__)
    options.add_argument(
        "--tables",
        nargs="+",
        choices=[*tables, "r", "uci"],
        default=tables,
        metavar="NAME",
        help=f"r, uci, or any of {', '.join(tables)} (default: all)",
    )
    options.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options.add_argument("--splits", type=int, help="default: 20 for R tables and 1 for UCI tables")
    options.add_argument(
        "--graph", choices=["full", "markov"], default="full", help="for UCI tables"
    )
    options.add_argument("--unseen", action="store_true", help="skip copies of training rows")
    options = options.parse_args()
    groups = {"r": CONDITIONAL, "uci": JOINT}
    names = [name for chosen in options.tables for name in groups.get(chosen, [chosen])]
    header = ["table", "splits", "published KCEF", "published LSCDE", *options.methods]
    print_table(header, (measure(name, options) for name in names))


if __name__ == "__main__":
    main()

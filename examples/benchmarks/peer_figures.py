"""Rows of peers.csv: each peer's mean held-out negative log-likelihood on a table.

    python examples/benchmarks/peer_figures.py DIR mcycle gp ckde_cvml --splits 5

The shipped figures come from an earlier run on the same splits, with other code. On mcycle this
script repeats them, except that its conditional KDE gives 0.831 for 0.817.
"""

import argparse

import numpy as np
import protocol
from scipy import optimize, special, stats


def linear_gaussian(train, test):
    design, new = (np.column_stack([np.ones(len(t)), t[:, :-1]]) for t in (train, test))
    slope = np.linalg.lstsq(design, train[:, -1])[0]
    return stats.norm.logpdf(test[:, -1], new @ slope, np.std(train[:, -1] - design @ slope))


def gaussian_process(train, test):
    """One length for each parent, tuned on at most 1,000 rows."""
    from sklearn.gaussian_process import GaussianProcessRegressor as Process
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    x, y = train[:, :-1], train[:, -1]
    tuned = Process(1.0 * RBF(np.ones(x.shape[1])) + WhiteKernel(0.1)).fit(x[:1000], y[:1000])
    process = Process(tuned.kernel_, optimizer=None).fit(x, y)
    return stats.norm.logpdf(test[:, -1], *process.predict(test[:, :-1], return_std=True))


def conditional_kde(train, test):
    """One bandwidth for each column, by the leave-one-out likelihood of at most 1,000 rows."""

    def logpdf(rows, log_widths, leave_out=False):
        logs = -0.5 * ((rows[:, None] - train) / np.exp(log_widths)) ** 2
        near = logs[..., :-1].sum(axis=2)
        if leave_out:
            np.fill_diagonal(near, -np.inf)
        mixed = special.logsumexp(special.log_softmax(near, axis=1) + logs[..., -1], axis=1)
        return mixed - log_widths[-1] - 0.5 * np.log(2 * np.pi)

    start = np.full(train.shape[1], -np.log(len(train)) / (4 + train.shape[1]))
    found = optimize.minimize(lambda w: -logpdf(train[:1000], w, True).mean(), start)
    return logpdf(test, found.x)


PEERS = {
    "linear_gaussian": ("conditional", linear_gaussian),
    "gp": ("conditional", gaussian_process),
    "ckde_cvml": ("conditional", conditional_kde),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds the tables, as DIR/*/NAME.csv")
    parser.add_argument("table")
    parser.add_argument("peers", nargs="+", choices=PEERS)
    parser.add_argument("--splits", type=int, default=2)
    options = parser.parse_args()
    splits = list(protocol.splits(protocol.find(options.data, options.table), options.splits))
    print("task,kind,peer,splits,nll")
    for name in options.peers:
        kind, score = PEERS[name]
        nll = -np.mean([score(*split).mean() for split in splits])
        print(f"{options.table},{kind},{name},{options.splits},{nll:.3f}", flush=True)


if __name__ == "__main__":
    main()

"""The peers of accuracy.py, each as `score(train, test)`: the log-density of each test row."""

from functools import partial

import numpy as np
import peers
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


def mixture_network(train, test, seed):
    """Two layers of 64 units give the weights, means and log spreads of five Gaussians."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    layers = nn.Linear(train.shape[1] - 1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()
    network = nn.Sequential(*layers, nn.Linear(64, 3 * 5))

    def logpdf(rows):
        weights, means, log_spreads = network(rows[:, :-1]).chunk(3, dim=1)
        logs = torch.distributions.Normal(means, log_spreads.exp()).log_prob(rows[:, -1:])
        return (weights.log_softmax(dim=1) + logs).logsumexp(dim=1)

    peers.train_network(network, logpdf, np.random.default_rng(seed).permutation(train))
    return logpdf(torch.tensor(test).float()).detach().numpy()


def five_mixture_networks(train, test):
    """The average of their densities. Each stops early on validation rows of its own."""
    logs = [mixture_network(train, test, seed) for seed in range(5)]
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def _asinh(x, centre, log_scale):
    """The warped values, and the logarithm of the warp's slope at each."""
    scale = np.exp(log_scale)
    return np.arcsinh((x - centre) / scale), -np.log(np.hypot(x - centre, scale))


def _likeliest_warp(column):
    """The centre and log scale under which the warped column is likeliest as a Gaussian."""

    def loss(parameters):
        values, log_slopes = _asinh(column, *parameters)
        return np.log(values.std()) - log_slopes.mean()

    return optimize.minimize(loss, [np.median(column), 0.0], bounds=[(-10, 10), (-7, 5)]).x


def warped(fit, train, test):
    """A joint peer on warped and standardised columns, scored in the original units."""
    warp = np.transpose([_likeliest_warp(column) for column in train.T])
    (train, _), (test, log_slopes) = _asinh(train, *warp), _asinh(test, *warp)
    centre, spread = train.mean(axis=0), train.std(axis=0)
    logpdf = fit((train - centre) / spread)[0]
    logs = logpdf((test - centre) / spread)
    return logs + (log_slopes - np.log(spread)).sum(axis=1)


PEERS = {
    "conditional": {
        "linear Gaussian": linear_gaussian,
        "Gaussian process": gaussian_process,
        "conditional KDE": conditional_kde,
        "5 mixture networks": five_mixture_networks,
    },
    "joint": {
        "Gaussian mixture": partial(warped, peers.mixture),
        "MAF": partial(warped, peers.maf),
        "vine copula": partial(warped, peers.vine),
    },
}

"""The density models that we are timed against, each as `fit(train) -> (logpdf, sample)`.

They need the packages in requirements.txt, which the library itself does not.
"""

import copy

import numpy as np
from scipy import stats

VALIDATION_SHARE, PATIENCE, MOST_EPOCHS, BATCH = 0.1, 20, 500, 256


def _validation_split(train):
    return np.split(train, [int((1 - VALIDATION_SHARE) * len(train))])


def train_network(network, logpdf, train):
    """Adam on `logpdf(rows)`, until the validation loss stops falling."""
    import torch

    rows, validation = (torch.tensor(part).float() for part in _validation_split(train))
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
    best_loss, best_epoch, best_state = np.inf, 0, None
    for epoch in range(MOST_EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            optimiser.zero_grad()
            logpdf(batch).mean().neg().backward()
            optimiser.step()
        with torch.no_grad():
            loss = -logpdf(validation).mean().item()
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= PATIENCE:
            break
    network.load_state_dict(best_state)


def _flow(name, transforms, train):
    import torch
    import zuko

    torch.manual_seed(0)
    units = 64 if len(train) < 2000 else 128
    flow = getattr(zuko.flows, name)(
        train.shape[1], transforms=transforms, hidden_features=(units, units)
    )
    train_network(flow, lambda rows: flow().log_prob(rows), train)

    @torch.no_grad()
    def logpdf(test):
        return flow().log_prob(torch.tensor(test).float()).numpy()

    @torch.no_grad()
    def sample(size):
        return flow().sample((size,)).numpy()

    return logpdf, sample


def nsf(train):
    return _flow("NSF", 3, train)


def maf(train):
    return _flow("MAF", 5, train)


def vine(train):
    """A nonparametric vine copula on kernel margins, with 1% of a Student t against its zeros."""
    from pyvinecopulib import core, families
    from threadpoolctl import threadpool_info

    threads = max(pool["num_threads"] for pool in threadpool_info())
    margins = [core.Kde1d() for _ in train.T]
    for margin, column in zip(margins, train.T, strict=True):
        margin.fit(np.ascontiguousarray(column))

    def by_column(method, rows):
        pairs = zip(margins, rows.T.copy(), strict=True)
        return np.asfortranarray(np.column_stack([getattr(m, method)(c) for m, c in pairs]))

    controls = core.FitControlsVinecop(family_set=[families.tll], num_threads=threads)
    copula = core.Vinecop.from_data(by_column("cdf", train), controls=controls)
    student = stats.multivariate_t(train.mean(axis=0), np.cov(train.T), df=4, allow_singular=True)

    def logpdf(test):
        density = copula.pdf(by_column("cdf", test)) * by_column("pdf", test).prod(axis=1)
        return np.log(0.99 * density + 0.01 * student.pdf(test))

    def sample(size):
        return by_column("icdf", copula.simulate(size, num_threads=threads, seeds=[0]))

    return logpdf, sample


def mixture(train):
    """scikit-learn's Gaussian mixture, with components and ridge chosen on validation rows."""
    from sklearn.mixture import GaussianMixture

    rows, validation = _validation_split(train)
    trials = [
        GaussianMixture(components, reg_covar=ridge, random_state=0).fit(rows)
        for components in (1, 2, 3, 4, 6, 8, 12, 16, 32)
        for ridge in (1e-4, 1e-2)
    ]
    best = max(trials, key=lambda trial: trial.score(validation)).fit(train)
    return best.score_samples, lambda size: best.sample(size)[0]


PEERS = {"NSF": nsf, "MAF": maf, "vine": vine, "mixture": mixture}

"""The score-matching solvers, against an objective written from its definition."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import kcef_graph as kg
from kcef_graph._fit.paper import exact
from kcef_graph._fit.score import Family

PENALTY = 0.01
STEP = 1e-3


class RationalKernel:
    """A user's kernel: f(s) = (1 + s / 6)^-3."""

    def profile(self, s, order=0):
        return special.poch(3, order) * (-1 / 6) ** order * (1 + s / 6) ** (-3.0 - order)


class LogisticBase:
    """A user's base density."""

    logpdf, cdf, sf, ppf = (
        staticmethod(getattr(stats.logistic, name)) for name in ("logpdf", "cdf", "sf", "ppf")
    )

    def grad_logpdf(self, z):
        return -np.tanh(z / 2)


CHOICES = {
    "paper": (kg.GaussianKernel(), kg.NormalBase(2.0)),
    "own": (RationalKernel(), LogisticBase()),
}


def rows(n, d, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 1))
    return x, np.sin(2 * x + np.arange(d)) + 0.5 * rng.normal(size=(n, d))


def family_of(choice, d):
    kernel, base = CHOICES[choice]
    return Family(kernel, np.array([0.9]), kernel, np.array([1.1, 1.6])[:d], base)


def estimator_of(family, **changes):
    return kg.KCEF(
        base=family.base,
        x_kernel=family.x_kernel,
        y_kernel=family.y_kernel,
        x_bandwidth=family.x_bandwidths,
        y_bandwidth=family.y_bandwidths,
        regularization=PENALTY,
        standardize=False,
        noise=0.0,
        **changes,
    )


def kernel(family, x, y, other_x, other_y):
    def radial(profile, a, b, widths):
        return profile((((a[:, None] - b) / widths) ** 2).sum(axis=2))

    in_x = radial(family.x_kernel.profile, x, other_x, family.x_bandwidths)
    return in_x * radial(family.y_kernel.profile, y, other_y, family.y_bandwidths)


def differences(function, y):
    """Central first and second differences along each column, stacked on a new first axis."""
    middle, steps = function(y), STEP * np.eye(y.shape[1])
    up, down = (np.array([function(y + sign * step) for step in steps]) for sign in (1, -1))
    return (up - down) / (2 * STEP), (up + down - 2 * middle) / STEP**2


def row_losses(function, base, y):
    first, second = differences(function, y)
    return (first**2 / 2 + second + first * differences(base_logpdf(base), y)[0]).sum(axis=0)


def base_logpdf(base):
    return lambda y: base.logpdf(y).sum(axis=1)


def brute_force(family, x, y):
    """Minimise the penalised loss over sums of kernels at many points around the rows."""
    d = y.shape[1]
    stencil = 0.05 * (np.indices((3,) * d).reshape(d, -1).T - 1)
    centres = np.repeat(x, len(stencil), axis=0), (y[:, None] + stencil).reshape(-1, d)
    values, vectors = np.linalg.eigh(kernel(family, *centres, *centres))
    orthonormal = vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])

    def basis(x, y):
        return kernel(family, x, y, *centres) @ orthonormal

    first, second = differences(lambda y: basis(x, y), y)
    base_slopes = differences(base_logpdf(family.base), y)[0]
    quadratic = np.einsum("dni,dnj->ij", first, first) / len(y)
    linear = (second + first * base_slopes[..., None]).sum(axis=(0, 1)) / len(y)
    weights = np.linalg.solve(quadratic + PENALTY * np.eye(len(linear)), -linear)
    return lambda x, y: basis(x, y) @ weights


def tilt(expansion, x, y):
    return np.vecdot(expansion.weights(x), expansion.shapes(y))


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("d", [1, 2])
def test_the_exact_solution_minimises_the_objective(choice, d):
    family, (x, y), fresh = family_of(choice, d), rows(15, d), rows(40, d, seed=1)
    (solution,) = exact.solve_exact(family, x, y, np.array([PENALTY]))
    expected = brute_force(family, x, y)(*fresh)
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(tilt(solution, *fresh), expected, atol=5e-3 * np.ptp(expected))


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("d", [1, 2])
def test_leave_one_out_losses_match_refitting(choice, d):
    family, (x, y), penalties = family_of(choice, d), rows(12, d), np.array([0.3, 0.001])
    expected = np.empty((2, len(y)))
    for k in range(len(y)):
        path = exact.solve_exact(family, np.delete(x, k, 0), np.delete(y, k, 0), penalties)
        expected[:, k] = [
            row_losses(lambda y, k=k, fit=fit: tilt(fit, x[[k]], y), family.base, y[[k]])[0]
            for fit in path
        ]
    losses = exact.leave_one_out(family, x, y, penalties)
    np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("choice", CHOICES)
def test_a_fitted_node_is_the_normalised_solution(choice):
    family, (x, y) = family_of(choice, 1), rows(30, 1)
    node = kg.fit_conditional(x, y[:, 0], estimator=estimator_of(family))
    (solution,) = exact.solve_exact(family, x, y, np.array([PENALTY]))
    grid = np.linspace(-25, 25, 5001)[:, None]
    logs = tilt(solution, np.full_like(grid, 0.4), grid) + family.base.logpdf(grid[:, 0])
    density = np.exp(logs) / integrate.simpson(np.exp(logs), x=grid[:, 0])
    law = node.given([[0.4]])
    np.testing.assert_allclose(law.pdf(grid)[:, 0], density, atol=1e-3)
    cdf = integrate.cumulative_trapezoid(density, grid[:, 0], initial=0)
    draws = law.sample(1000, rng=0).ravel()
    assert stats.kstest(np.interp(draws, grid[:, 0], cdf), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("d", "rank"), [(1, 60), (2, 200)])
def test_the_low_rank_solver_at_full_rank_is_exact(d, rank):
    family, (x, y), (new_x, new_y) = family_of("paper", d), rows(8, d), rows(30, d, seed=1)
    logs = [
        kg.fit_conditional(x, y, estimator=estimator_of(family, **solver))
        .given(new_x.clip(x.min(), x.max()))
        .logpdf(new_y if d > 1 else new_y[:, 0])
        for solver in ({"solver": "exact"}, {"solver": "low_rank", "rank": rank})
    ]
    np.testing.assert_allclose(*logs, atol=1e-3)


def test_a_small_rank_changes_the_fit():
    family, (x, y) = family_of("paper", 1), rows(200, 1)
    exact_fit, full, small = (
        kg.fit_conditional(x, y[:, 0], estimator=estimator_of(family, **solver))
        .given(x)
        .logpdf(y[:, 0])
        for solver in ({"solver": "exact"}, {"solver": "low_rank"}, {"rank": 2})
    )
    assert np.abs(full - exact_fit).max() < 0.01
    assert small.mean() < exact_fit.mean() - 0.05


def test_an_exact_fit_too_large_for_memory_names_the_other_solver(monkeypatch):
    monkeypatch.setattr(exact, "_memory", lambda: 8 << 30)
    x, y = rows(30_000, 1)
    with pytest.raises(kg.DataError, match=r"Node 'y'.*30,000 rows.*solver='low_rank'"):
        kg.fit_conditional(x, y[:, 0], estimator=kg.KCEF.paper())


@pytest.mark.parametrize("tuning", ["score", "likelihood"])
def test_tuning_comes_close_to_the_true_law(tuning):
    (x, y), (new_x, new_y) = rows(200, 1), rows(2000, 1, seed=1)
    new_x, new_y = (values[np.abs(new_x[:, 0]) < 2] for values in (new_x, new_y))
    node = kg.fit_conditional(x, y[:, 0], estimator=replace(kg.KCEF.paper(), tuning=tuning))
    truth = stats.norm.logpdf(new_y, np.sin(2 * new_x), 0.5).mean()
    assert node.given(new_x).logpdf(new_y[:, 0]).mean() > truth - 0.1


def test_a_heap_of_tied_values_does_not_wreck_the_papers_tuning():
    train, test = np.random.default_rng(0).normal(1.2, 1, (2, 300)).clip(0).round(2)
    model = kg.fit({"y": train}, columns={"y": kg.Continuous()}, estimator=kg.KCEF.paper())
    gaussian = stats.norm.logpdf(test, train.mean(), train.std()).mean()
    assert model.logpdf({"y": test}).mean() > gaussian - 0.2


def test_the_wrong_number_of_bandwidths_is_refused():
    x, y = rows(20, 1)
    with pytest.raises(kg.DataError, match="x_bandwidth has 2 values"):
        kg.fit_conditional(x, y[:, 0], estimator=kg.KCEF.paper(x_bandwidth=[1, 2]))

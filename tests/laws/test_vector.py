"""Vector-valued nodes: mass, invariance, warnings and draws."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg

FIXED = kg.KCEF(x_bandwidth=1.0, y_bandwidth=1.5, regularization=0.005)
UNITS = np.array([1.0, 10.0, 0.1])


def bent(n, d, seed=0):
    """A parent, and a curved response whose columns differ in their units."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (n, 1)), 0.5 * rng.normal(size=(n, d))
    y[:, :1] += x
    y[:, 1:] += np.sin(2 * y[:, :1])
    return x, y * np.resize(UNITS, d)


@pytest.fixture(scope="module")
def nodes():
    return {d: kg.fit_conditional(*bent(80, d), estimator=FIXED) for d in (2, 3)}


def density_on_grid(node, parent, side):
    d = len(node.columns)
    axes = [unit * np.linspace(-7, 7, side) for unit in UNITS[:d]]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, d)
    return axes, np.exp(node.given([[parent]]).logpdf(points)).reshape((side,) * d)


@pytest.mark.parametrize(("d", "side", "tolerance"), [(2, 101, 5e-6), (3, 41, 0.015)])
@pytest.mark.parametrize("parent", [-0.8, 0.3])
def test_the_mass_is_one(nodes, d, side, tolerance, parent):
    """The grid in the plane misses by up to 3e-6, and the importance points in space by 1.3%."""
    axes, mass = density_on_grid(nodes[d], parent, side)
    for axis in axes:
        mass = np.trapezoid(mass, axis, axis=0)
    assert mass == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("d", [2, 3])
def test_a_row_does_not_depend_on_its_batch(nodes, d):
    x, y = bent(150, d, seed=1)
    whole = nodes[d].given(x).logpdf(y)
    np.testing.assert_allclose(nodes[d].given(x[::-1]).logpdf(y[::-1])[::-1], whole, rtol=1e-12)
    np.testing.assert_allclose(nodes[d].given(x[[140]]).logpdf(y[[140]]), whole[[140]], rtol=1e-12)


def test_the_gradient_matches_finite_differences(nodes):
    x, y = bent(10, 3, seed=1)
    law, steps = nodes[3].given(x), 1e-5 * np.diag(UNITS)
    expected = [(law.logpdf(y + step) - law.logpdf(y - step)) / (2 * step.sum()) for step in steps]
    np.testing.assert_allclose(law.grad_logpdf(y), np.transpose(expected), rtol=1e-7)


def test_an_uncertain_normaliser_warns():
    x, y = bent(40, 8)
    spiky = kg.KCEF(x_bandwidth=1.0, y_bandwidth=0.7, regularization=0.003)
    with pytest.warns(kg.SamplingWarning, match="normaliser of a 8-column node"):
        kg.fit_conditional(x, y, estimator=spiky).given(x[:3]).logpdf(y[:3])


def test_a_peak_narrower_than_the_grid_warns():
    table = np.vstack([bent(40, 2)[1], [1e6, 0]])
    with pytest.warns(kg.SamplingWarning, match="wrong by any amount"):
        kg.fit(table, "joint").logpdf(table)


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
@pytest.mark.parametrize("sampler", [kg.HMC(), kg.HMC(jumps=False)], ids=["jumps", "plain"])
def test_draws_follow_the_density(nodes, sampler):
    draws = nodes[2].given([[0.3]]).sample(1000, sampler=sampler, rng=0).reshape(-1, 2)
    axes, density = density_on_grid(nodes[2], 0.3, 201)
    for k in (0, 1):
        marginal = np.trapezoid(density, axes[1 - k], axis=1 - k)
        cdf = integrate.cumulative_trapezoid(marginal, axes[k], initial=0)
        assert stats.kstest(np.interp(draws[:, k], axes[k], cdf), "uniform").pvalue > 1e-4
    products = draws.prod(axis=1)
    expected = axes[0] @ density @ axes[1] / density.sum()
    assert products.mean() == pytest.approx(expected, abs=4 * stats.sem(products))


def test_the_joint_graph_fits_scores_and_samples():
    train, test = (pd.DataFrame(bent(n, 2, n)[1], columns=["a", "b"]) for n in (150, 1000))
    model = kg.fit(train, "joint")
    gaussian = stats.multivariate_normal(train.mean(), train.cov()).logpdf(test).mean()
    assert model.logpdf(test).mean() > gaussian + 0.15
    draws = model.sample(2000, rng=0)
    assert list(draws) == ["a", "b"]
    assert draws.corr().iloc[0, 1] == pytest.approx(test.corr().iloc[0, 1], abs=0.05)


def test_a_vector_node_in_a_graph_follows_its_parent():
    x, y = bent(80, 2)
    graph = nx.DiGraph([("x", "pair")])
    graph.nodes["pair"]["columns"] = ["a", "b"]
    model = kg.fit({"x": x[:, 0], "a": y[:, 0], "b": y[:, 1]}, graph, estimator=FIXED)
    means = []
    for value in (-0.8, 0.8):
        draws = model.sample(1000, do={"x": value}, rng=0)["a"]
        axes, density = density_on_grid(model["pair"], value, 101)
        means.append(np.average(axes[0], weights=density.sum(axis=1)))
        assert draws.mean() == pytest.approx(means[-1], abs=4 * draws.sem())
    # The penalty shrinks the true difference of 1.6 to 1.3.
    assert np.diff(means) == pytest.approx(1.6, abs=0.35)


def test_a_vector_node_cannot_be_tuned_by_likelihood():
    with pytest.raises(kg.DataError, match="tuned by score"):
        kg.fit_conditional(*bent(30, 2), estimator=kg.KCEF(tuning="likelihood"))

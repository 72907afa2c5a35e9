"""What every kind of scalar node promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg

ROWS = 300
PARENTS = pd.DataFrame({"x": [-1.2, 0.1, 1.4], "group": ["a", "b", "a"]})

CASES = {
    "continuous": (lambda x, rng: x + rng.choice([-2, 2], ROWS) + rng.normal(0, 0.4, ROWS), {}),
    "sharp": (lambda x, rng: np.sin(x) + 1e-4 * rng.normal(size=ROWS), {}),
    "heavy": (lambda x, rng: x + rng.standard_cauchy(ROWS), {}),
    "positive": (lambda x, rng: rng.exponential(np.exp(x)), {}),
    "bounded": (
        lambda x, rng: rng.beta(np.exp(x / 2), 1.2),
        {"columns": {"y": kg.Continuous(0, 1)}},
    ),
    "atoms": (lambda x, rng: np.where(rng.normal(x) > 0, rng.lognormal(x), 0), {}),
    "count": (lambda x, rng: rng.poisson(np.exp(1.5 + x / 2)), {}),
    "excess zeros": (lambda x, rng: rng.poisson(np.exp(3 + x / 3)) * (rng.normal(x) > 0), {}),
    "rating": (
        lambda x, rng: np.clip(rng.normal(3 + x).round(), 1, 5).astype(int),
        {"columns": {"y": kg.Integer(1, 5)}},
    ),
    "labels": (lambda x, rng: np.array(list("uvw"))[np.digitize(rng.normal(x), [-1, 1])], {}),
    "boolean": (lambda x, rng: rng.normal(x) > 0, {}),
    "constant": (lambda x, rng: np.full(ROWS, 2.5), {}),
    "pure score": (lambda x, rng: rng.gumbel(x), {"estimator": {"y": kg.KCEF(objective="score")}}),
    "paper": (lambda x, rng: rng.gumbel(x), {"estimator": {"y": kg.KCEF.paper(2.0, 1.0, 1e-2)}}),
}


@pytest.fixture(scope="module", params=CASES)
def model(request):
    rng, (response, options) = np.random.default_rng(0), CASES[request.param]
    x = rng.normal(size=ROWS)
    table = {"x": x, "group": rng.choice(["a", "b"], ROWS), "y": response(x, rng)}
    return kg.fit(table, [("x", "y"), ("group", "y")], **options)


@pytest.fixture
def law(model):
    return model["y"].given(PARENTS)


@pytest.fixture
def described(model):
    return model.summary().loc["y"]


def points_and_masses(law, described):
    """An independent rule: a sum over discrete values, and Simpson's over the rest."""
    if described.levels:
        points = np.array(described.levels, dtype=object)[:, None]
        return points, law.pdf(points)
    if described.type == "integer":
        points = np.unique(np.r_[np.arange(-3, 5000)])[:, None]
        return points, law.pdf(points)
    ends = law.ppf(np.array([[1e-9], [0.4], [0.8], [1 - 1e-9]]))
    centre, width = ends[2], ends[2] - ends[1]
    angles = np.linspace(*np.arcsinh((ends[[0, 3]] - centre) / width), 20_001)
    points = np.clip(centre + width * np.sinh(angles), ends[0] + 1e-13, ends[3])
    weights = np.r_[1, np.tile([4, 2], 10_000)[:-1], 1][:, None] * (angles[1] - angles[0]) / 3
    atoms = np.tile(np.array(described.atoms)[:, None], len(law))
    masses = law.pdf(points) * width * np.cosh(angles) * weights
    return np.r_[atoms, points], np.r_[law.pdf(atoms), masses]


def is_discrete(described):
    return described.type != "continuous"


def test_total_mass_is_one(law, described):
    assert points_and_masses(law, described)[1].sum(axis=0) == pytest.approx(1, abs=1e-4)


def test_the_mean_matches_the_density(law, described):
    if isinstance(law.median()[0], str):
        with pytest.raises(TypeError, match="not numbers"):
            law.mean()
        return
    points, masses = points_and_masses(law, described)
    expected = (points * masses).sum(axis=0).astype(float)
    assert (np.abs(law.mean() - expected) <= 1e-3 * law.std() + 1e-12).all()


def test_quantiles_and_the_cdf_are_inverse(law, described):
    q = np.array([[1e-6], [0.02], [0.3], [0.5], [0.77], [0.999]])
    y = law.ppf(q)
    step = law.pdf(y) * (is_discrete(described) or np.isin(y, described.atoms))
    assert (law.cdf(y) >= q - 1e-7).all()
    assert (law.cdf(y) - step <= q + 1e-7).all()
    assert law.cdf(y) + law.sf(y) == pytest.approx(1, abs=1e-6)


def test_the_density_is_the_slope_of_the_cdf(model, described):
    law = model["y"].given(PARENTS[2:])
    if is_discrete(described):
        points, masses = points_and_masses(law, described)
        assert law.cdf(points) == pytest.approx(masses.cumsum(axis=0), abs=1e-6)
        return
    grid = np.linspace(*law.ppf([[0.6], [0.95]]), 2001)
    assert integrate.simpson(law.pdf(grid), x=grid, axis=0) == pytest.approx(0.35, abs=1e-5)
    slopes = np.gradient(law.logpdf(grid)[:, 0], grid[:, 0])[1:-1]
    assert law.grad_logpdf(grid)[1:-1, 0] == pytest.approx(slopes, abs=1e-2 * np.abs(slopes).max())


@pytest.mark.parametrize("sampler", [None, kg.InverseCDF()])
def test_draws_follow_the_cdf(law, described, sampler):
    y = law.sample(1500, sampler=sampler, rng=0)
    step = law.pdf(y) * (is_discrete(described) or np.isin(y, described.atoms))
    ranks = law.cdf(y) - step * np.random.default_rng(1).random(y.shape)
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-4


def test_a_row_does_not_depend_on_its_batch(model, law):
    """Up to the rounding of matrix products, which the sharp case magnifies 10,000 times."""
    y = law.sample(rng=0)
    for row in range(len(law)):
        alone = model["y"].given(PARENTS[row : row + 1])
        assert alone.logpdf(y[row]) == pytest.approx(law.logpdf(y)[row], abs=1e-6)
        assert alone.cdf(y[row]) == pytest.approx(law.cdf(y)[row], abs=1e-6)


def test_the_densest_region_holds_its_share(model, described):
    law = model["y"].given(PARENTS[2:])
    (region,), draws = law.hdr(0.8), law.sample(4000, rng=0)
    if described.levels:
        share = np.isin(draws, region).mean()
    else:
        share = ((draws >= region[:, 0]) & (draws <= region[:, 1])).any(axis=1).mean()
    assert 0.77 < share <= (1 if is_discrete(described) else 0.83)


def test_saved_and_pickled_copies_are_the_same(model, tmp_path):
    model.save(tmp_path / "model.kcef")
    draws = model.sample(50, rng=3)
    for copy in (kg.load(tmp_path / "model.kcef"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(copy.sample(50, rng=3), draws, check_exact=True)
        np.testing.assert_array_equal(copy.logpdf(draws), model.logpdf(draws))

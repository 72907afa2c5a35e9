"""What every kind of scalar node promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import kcef_graph as kg
from kcef_graph._model.node import factor_of

from .reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore:.*were only ranges")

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
    "heaps": (lambda x, rng: np.where(x > 0, 25, 1) * rng.poisson(np.where(x > 0, 5, 90)), {}),
    "top code": (lambda x, rng: rng.poisson(np.exp(3 + x / 3)).clip(max=28), {}),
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

LAYERED = {
    "layers": (lambda x, rng: abs(x) + np.exp(x / 2) * rng.gamma(3, size=len(x)) * x**2, {}),
}


def censored(times, rng):
    ends = rng.uniform(0, 3 * np.median(times), ROWS).astype(times.dtype)
    return [time if time <= end else kg.Between(end) for time, end in zip(times, ends, strict=True)]


CENSORED = {
    "censored": (lambda x, rng: censored(rng.weibull(2, ROWS) * np.exp(x / 2), rng), {}),
    "censored days": (lambda x, rng: censored(rng.poisson(9 * np.exp(x / 3)), rng), {}),
}

GAMMA = stats.make_distribution(stats.gamma)
TWO_MODES = stats.Mixture([stats.Normal(mu=-2, sigma=0.4), stats.Normal(mu=2, sigma=1)])
STATED = {
    "frozen": kg.Law(
        lambda x, group: stats.lognorm(0.3 + (group == "a") / 5, scale=np.hypot(1, x))
    ),
    "moving support": kg.Law(lambda x, group: stats.beta(2, 3, loc=x)),
    "frozen count": kg.Law(lambda x, group: stats.poisson(np.exp(1.5 + x / 2))),
    "newer": kg.Law(lambda x, group: stats.Normal(mu=x, sigma=2.0)),
    "made": kg.Law(lambda x, group: GAMMA(a=2 + x**2)),
    "truncated": kg.Law(lambda x, group: stats.truncate(stats.Normal(mu=x / 4, sigma=1.0), 0, 3)),
    "mixture": kg.Law(lambda x, group: TWO_MODES),
    "stated labels": kg.Law(lambda x, group: {"v": expit(x), "u": expit(-x), "w": 0}),
    "formula": kg.Formula(lambda x, group: (x > 0) & (group == "a")),
}
if hasattr(stats, "Binomial"):  # from scipy 1.16
    STATED["newer count"] = kg.Law(lambda x, group: stats.Binomial(n=12, p=0.1 + expit(x) / 2))


@pytest.fixture(scope="module", params=[*CASES, *LAYERED, *CENSORED, *STATED])
def model(request):
    if request.param in STATED:
        nodes = {"y": STATED[request.param]}
        return kg.define({"x": stats.norm(), "group": {"b": 0.5, "a": 0.5}, **nodes})
    rng, (response, options) = np.random.default_rng(0), (CASES | LAYERED | CENSORED)[request.param]
    x = rng.normal(size=4000 if request.param in LAYERED else ROWS)
    table = {"x": x, "group": rng.choice(["a", "b"], len(x)), "y": response(x, rng)}
    model = kg.fit(table, [("x", "y"), ("group", "y")], **options)
    assert ("layers" in factor_of(model["y"]).report.settings) == (request.param in LAYERED)
    return model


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
    # The slope jumps where a warp goes straight, and only one side's difference is right there.
    sides = np.diff(law.logpdf(grid)[:, 0]) / np.diff(grid[:, 0])
    slopes = np.array([sides[:-1], (sides[:-1] + sides[1:]) / 2, sides[1:]])
    errors = np.abs(law.grad_logpdf(grid)[1:-1, 0] - slopes) / np.abs(slopes[1]).max()
    assert errors.min(axis=0).max() < 1e-2
    assert (errors[1] >= 1e-2).sum() <= 4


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


def test_a_large_batch_agrees_with_a_small_one(model, law):
    y, copies = law.sample(rng=0), 4000 // len(law) + 1
    large = model["y"].given(pd.concat([PARENTS] * copies, ignore_index=True))
    assert large.logpdf(np.tile(y, copies))[: len(law)] == pytest.approx(law.logpdf(y), abs=1e-6)


@pytest.mark.filterwarnings("ignore::kcef_graph.DataWarning")
@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_a_few_rows_score_as_they_do_among_many(model, described):
    rows = model.sample(100, rng=1)
    rows.loc[:5, "x"] = [-1e9, -30, -6, 6, 30, 1e9]
    if not described.levels:
        rows["y"] = np.r_[rows["y"][:6], -1e6, -1, 0, 0.5, 1, 1e6, rows["y"][12:]]
    expected = model.logpdf(rows, by_node=True)
    for some in (slice(0, 30), slice(8, 9), slice(40, 41)):
        found = model.logpdf(rows[some], by_node=True)
        np.testing.assert_allclose(found, expected[some], rtol=1e-9, atol=1e-6)


def gradient_errors(factor, parents, y):
    """Against five-point differences of `logpdf`, as a share of each derivative's size.

    The best of many steps counts: a kink or a bound may lie within one, and rounding swamp another.
    """
    rows, width = np.arange(len(y)), y[0].size
    logs, d_y, d_parents = factor.batch(parents).value_and_gradient(y, rows)
    d_parents = np.broadcast_to(d_parents, parents.shape)
    np.testing.assert_allclose(logs, factor.batch(parents).logpdf(y, rows), atol=1e-6)
    points, slopes = np.c_[y, parents], np.c_[d_y, d_parents]
    columns = factor.response.columns + factor.predictors.columns
    atoms = factor.batch(parents).support.has_mass(y) if width == 1 else np.zeros(len(y), bool)
    errors = np.zeros(points.shape)

    def moved(k, shift):
        new = points + shift * (np.arange(len(columns)) == k)
        return factor.batch(new[:, width:]).logpdf(new[:, :width].reshape(y.shape), rows)

    for k, column in enumerate(columns):
        still = (atoms & (k < width)) | bool(column.levels)
        assert not slopes[still, k].any()
        if not still.all():
            with np.errstate(invalid="ignore"):
                expected = [
                    (8 * (moved(k, h) - moved(k, -h)) - moved(k, 2 * h) + moved(k, -2 * h)) / 12 / h
                    for h in np.logspace(-2, -9, 15)
                ]
            gaps = np.abs(slopes[:, k] - expected)[:, ~still] / (1 + np.abs(slopes[~still, k]))
            errors[~still, k] = np.nanmin(gaps, axis=0)
    return errors


def spread_out(factor, count=60):
    """Parents within and beyond the training range, and values from the bulk and both tails."""
    rng = np.random.default_rng(2)
    parents = np.c_[rng.normal(0, 2, count), rng.integers(2, size=count)]
    ranks = rng.permutation(np.r_[1e-5, 1e-3, rng.random(count - 4), 1 - 1e-4, 1 - 1e-7])
    return parents, factor.batch(parents).quantile(ranks, np.arange(count))


def test_gradients_match_differences(model):
    factor = factor_of(model["y"])
    assert gradient_errors(factor, *spread_out(factor)).max() < 1e-3


def test_the_gradients_of_a_mass_match_differences(model):
    factor, step = factor_of(model["y"]), 1e-7
    parents, rows = spread_out(factor, 20)[0].clip(-2, 2), np.arange(20)
    batch = factor.batch(parents)
    ends = [batch.quantile(np.full(20, q), rows) + 1e-9 for q in (0.55, 0.97)]
    logs, d_ends, d_parents = batch.mass_and_gradient(*ends, rows)
    np.testing.assert_allclose(logs, batch.log_mass(*ends, rows), rtol=1e-13)
    up, down = (
        factor.batch(parents + np.array([h, 0])).log_mass(*ends, rows) for h in (step, -step)
    )
    some = np.isfinite(up) & np.isfinite(down)
    expected = (up[some] - down[some]) / (2 * step)
    assert np.isclose(d_parents[some, 0], expected, rtol=1e-3, atol=1e-3).sum() >= 0.9 * some.sum()
    if not batch.support.is_discrete:
        heights = np.exp([batch.logpdf(end, rows) - logs for end in ends]).T
        np.testing.assert_allclose(d_ends[some], heights[some] * (-1, 1), rtol=1e-5)


@pytest.mark.parametrize("model", sorted({*CASES, *LAYERED} - {"constant"}), indirect=True)
def test_the_core_agrees_with_the_reference(model):
    factor = factor_of(model["y"])
    parents, ranks = spread_out(factor, 6)[0], np.array([1e-7, 0.02, 0.4, 0.9, 1 - 1e-7])
    for parent in parents:
        batch, reference, rows = (
            factor.batch(parent[None]),
            Reference(factor, parent),
            np.zeros(5, int),
        )
        y = batch.quantile(ranks, rows)
        np.testing.assert_allclose(batch.logpdf(y, rows), reference.logpdf(y), atol=2e-6)
        np.testing.assert_allclose(batch.cdf(y, rows), reference.mass(-np.inf, y), rtol=1e-5)
        np.testing.assert_allclose(batch.sf(y, rows), reference.mass(y, np.inf), rtol=1e-5)
        steps = np.exp(reference.logpdf(y)) * batch.support.has_mass(y)
        assert (reference.mass(-np.inf, y) >= ranks * (1 - 1e-5)).all()
        assert (reference.mass(-np.inf, y) - steps <= ranks * (1 + 1e-5)).all()


def test_an_impossible_value_has_no_gradient(model):
    y = np.array([-np.inf, np.inf])
    batch = factor_of(model["y"]).batch(np.ones((2, 2)))
    logs, d_y, d_parents = batch.value_and_gradient(y, np.arange(2))
    assert (logs == -np.inf).all()
    assert not d_y.any()
    assert not d_parents.any()


class Matern:
    """A user's kernel, which knows no derivative."""

    def profile(self, s, order=0):
        return (1 + np.sqrt(s)) * np.exp(-np.sqrt(s))


@pytest.mark.parametrize(
    ("width", "kernel"), [(2, kg.GaussianKernel()), (3, kg.CauchyKernel()), (1, Matern())]
)
def test_gradients_of_vectors_and_of_other_kernels(width, kernel):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"group": rng.choice(["a", "b", "c"], 80), "x": rng.normal(0, 3, 80)})
    y = (np.sin(x[["x"]].to_numpy()) + rng.normal(size=(80, width))).squeeze()
    estimator = kg.KCEF(x_kernel=kernel, x_bandwidth=1.5, y_bandwidth=2.0, regularization=0.02)
    factor = factor_of(kg.fit_conditional(x, y, estimator=estimator))
    assert gradient_errors(factor, factor.predictors.encode(x)[:9], y[:9]).max() < 1e-3


def test_the_densest_region_holds_its_share(model, described):
    law = model["y"].given(PARENTS[2:])
    (region,), draws = law.hdr(0.8), law.sample(4000, rng=0)
    if described.levels:
        share = np.isin(draws, region).mean()
    else:
        share = ((draws >= region[:, 0]) & (draws <= region[:, 1])).any(axis=1).mean()
    assert share > 0.77
    if is_discrete(described):  # it may hold more, but not so much that a value could go
        values = (
            region if described.levels else np.concatenate([np.arange(a, b + 1) for a, b in region])
        )
        share -= law.pdf(np.array(values)[:, None]).min()
    assert share < 0.83


def test_saved_and_pickled_copies_are_the_same(model, tmp_path):
    functions = {"y": model["y"]} if factor_of(model["y"]).stated else {}
    model.save(tmp_path / "model.kcef")
    draws = model.sample(50, rng=3)
    for copy in (
        kg.load(tmp_path / "model.kcef", nodes=functions),
        pickle.loads(pickle.dumps(model)),
    ):
        pd.testing.assert_frame_equal(copy.sample(50, rng=3), draws, check_exact=True)
        np.testing.assert_array_equal(copy.logpdf(draws), model.logpdf(draws))

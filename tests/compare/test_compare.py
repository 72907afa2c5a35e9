"""MMD, the relative-similarity test and `compare`, against dense computations."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import kcef_graph as kg

QUICK = kg.KCEF.paper(1.0, 2.0, 0.001)


def normals(seed, sizes, shifts):
    rng = np.random.default_rng(seed)
    return [rng.normal([shift, 0], size=(n, 2)) for n, shift in zip(sizes, shifts, strict=True)]


def dense(a, b, bandwidth):
    values = np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2))
    return np.ma.masked_array(values, np.eye(len(a)) if a is b else False)


def dense_mmd(a, b, bandwidth):
    return sum(
        w * dense(*pair, bandwidth).mean() for w, *pair in [(1, a, a), (1, b, b), (-2, a, b)]
    )


def dependent(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": x + 0.4 * rng.normal(size=n)})


@pytest.fixture(scope="module")
def models():
    return {g: kg.fit(dependent(150, 0), g, estimator=QUICK) for g in ("independent", "full")}


def test_mmd_matches_a_dense_computation_across_blocks():
    a, b = normals(0, (700, 530), (0, 0.4))
    assert kg.mmd(a, b, bandwidth=0.8) == pytest.approx(dense_mmd(a, b, 0.8), rel=1e-9)


def test_the_default_bandwidth_is_the_median_distance_of_standardised_rows():
    a, b = normals(0, (20, 25), (0, 1))
    pooled = np.vstack([a, b])
    scale = pooled.std(axis=0)
    expected = dense_mmd(a / scale, b / scale, np.median(pdist(pooled / scale)))
    assert kg.mmd(a, b) == pytest.approx(expected, rel=1e-9)


def test_mmd_ignores_units_row_order_and_argument_order():
    a, b = normals(0, (400, 300), (0, 0.4))
    units = np.array([1e6, 1e-3])
    assert kg.mmd(b[::-1] * units + 5, a * units + 5) == pytest.approx(kg.mmd(a, b), rel=1e-6)


def test_one_wild_row_does_not_hide_a_difference():
    a, b = normals(0, (300, 300), (0, 1))
    assert kg.mmd(a, np.vstack([b, [1e15, 0]])) == pytest.approx(kg.mmd(a, b), rel=0.1)


def test_levels_become_indicators_even_if_one_table_lacks_some():
    rng = np.random.default_rng(0)
    a, b = (
        pd.DataFrame({"kind": rng.choice(list(levels), 40), "count": rng.poisson(4, 40)})
        for levels in ("pq", "qrs")
    )
    coded = pd.get_dummies(pd.concat([a, b])).to_numpy(float)
    found = kg.mmd(a.astype({"kind": "category"}), b, bandwidth=2.0)
    assert found == pytest.approx(dense_mmd(coded[:40], coded[40:], 2.0), rel=1e-9)


def test_every_table_form_gives_the_same_value(tmp_path):
    a, b = dependent(30, 0), dependent(40, 1) + 1
    b.to_csv(tmp_path / "b.csv", index=False)
    wider = b.assign(other=1.0)[["other", "y", "x"]]
    for form in (pl.from_pandas(b), b.to_dict("list"), tmp_path / "b.csv", wider):
        assert kg.mmd(a, form) == pytest.approx(kg.mmd(a.to_numpy(), b.to_numpy()))


def test_the_relative_test_matches_dense_mmds_and_a_jackknife():
    samples = normals(0, (90, 70, 80), (0, 0.9, -0.6))

    def statistic(data, a, b):
        return dense_mmd(data, a, 1.2) - dense_mmd(data, b, 1.2)

    variance = 0.0
    for k, sample in enumerate(samples):
        without = (np.delete(sample, row, axis=0) for row in range(len(sample)))
        values = [statistic(*samples[:k], rest, *samples[k + 1 :]) for rest in without]
        variance += (len(sample) - 1) * np.var(values)
    result = kg.relative_similarity(*samples, bandwidth=1.2)
    assert result.statistic == pytest.approx(statistic(*samples), rel=1e-9)
    assert result.standard_error == pytest.approx(np.sqrt(variance), rel=0.02)
    assert result.pvalue == pytest.approx(stats.norm.sf(result.statistic / result.standard_error))


def test_pvalues_are_uniform_at_a_boundary_null():
    trials = (normals(seed, (80, 50, 120), (0, 1, -1)) for seed in range(150))
    pvalues = [kg.relative_similarity(*samples).pvalue for samples in trials]
    assert stats.kstest(pvalues, "uniform").pvalue > 1e-4


def test_models_are_sampled_from_the_seed(models):
    data, (worse, better) = dependent(400, 1).assign(unused=0.0), models.values()
    result = kg.relative_similarity(data, worse, better, draws=800)
    assert result.pvalue < 1e-3
    assert result == kg.relative_similarity(data, worse, better, draws=800)
    assert result != kg.relative_similarity(data, worse, better, draws=800, rng=1)
    assert kg.mmd(data, worse, draws=400) > kg.mmd(data, better, draws=400)


def test_constant_tables_are_equally_close():
    result = kg.relative_similarity(*({"x": [2.5] * n} for n in (5, 6, 7)))
    assert (result.statistic, result.pvalue) == pytest.approx((0, 0.5))


def test_memory_is_far_below_that_of_a_kernel_matrix():
    samples = normals(0, (4000,) * 3, (0, 0, 0))
    tracemalloc.start()
    try:
        kg.relative_similarity(*samples)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 4000**2 / 10


def test_incomplete_rows_are_left_out_with_a_warning():
    a, b = dependent(30, 0), dependent(30, 1)
    b.loc[:2, "x"] = np.nan
    with pytest.warns(kg.DataWarning, match="3 of the 30 rows of `b`"):
        assert kg.mmd(a, b) == pytest.approx(kg.mmd(a, b.dropna()))


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (dependent(9, 1).rename(columns={"y": "Y"}), {}, "`b` lacks the column 'y'.*'Y'"),
        (dependent(2, 1), {}, "`b` has 2 rows"),
        (dependent(9, 1).assign(y=np.inf), {}, "'y'"),
        (dependent(9, 1), {"bandwidth": 0}, "bandwidth must be a positive"),
        (dependent(9, 1), {"draws": 1}, "draws must be a whole number"),
    ],
)
def test_bad_input_is_named(b, options, message):
    with pytest.raises(ValueError, match=message):
        kg.mmd(dependent(9, 0), b, **options)


def test_compare_ranks_with_paired_errors(models):
    data = dependent(200, 1).clip(-2.5, 2.5)
    worse, better = (model.logpdf(data) for model in models.values())
    table = kg.compare(models, data)
    assert list(table.index) == ["full", "independent"]
    expected = [
        [better.mean(), stats.sem(better), 0, 0],
        [worse.mean(), stats.sem(worse), (worse - better).mean(), stats.sem(worse - better)],
    ]
    np.testing.assert_allclose(table, expected)


def test_compare_puts_a_model_that_rules_out_a_row_last(models):
    bounds = {"y": kg.Continuous(upper=5)}
    bounded = kg.fit(dependent(150, 0), columns=bounds, estimator=QUICK)
    with pytest.warns(kg.DataWarning, match="upper bound"):
        table = kg.compare({"bounded": bounded, **models}, {"x": [0, 1], "y": [0, 6]})
    assert table.index[-1] == "bounded"
    assert table["difference"].iloc[-1] == -np.inf


def test_compare_refuses_what_is_not_on_one_scale(models):
    data = dependent(60, 1)
    with pytest.raises(kg.DataError, match="has the column 'y'"):
        kg.compare({**models, "narrow": kg.fit(data[["x"]], estimator=QUICK)}, data)
    with pytest.warns(kg.DataWarning, match="not on one scale"):
        kg.compare({**models, "whole": kg.fit(data.round(), estimator=QUICK)}, data.round())
    with pytest.raises(TypeError, match="by name"):
        kg.compare(list(models.values()), data)

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg


@pytest.fixture(scope="module")
def linear():
    return kg.define(
        {
            "x": stats.norm(),
            "z": stats.poisson(3),
            "y": kg.Law(lambda x: stats.norm(2 * x)),
            "twice": kg.Formula(lambda z: 2 * z),
            "treated": {False: 0.5, True: 0.5},
            "spared": kg.Formula(lambda treated: ~treated),
        }
    )


def test_a_model_under_a_policy_has_its_density(linear):
    do = {"x": kg.Law(lambda z: stats.norm(z, 0.5))}
    rows, model = linear.sample(4000, do=do, rng=0), linear.intervene(do)
    assert stats.kstest(rows.y - 2 * rows.z, stats.norm(0, 2**0.5).cdf).pvalue > 1e-3
    found = model.logpdf(rows, by_node=True).x
    np.testing.assert_allclose(found, stats.norm(rows.z, 0.5).logpdf(rows.x))
    assert ("z", "x") in model.graph.edges


def test_columns_follow_the_policy_but_keep_their_labels(linear):
    model = linear.intervene({"z": stats.uniform(), "treated": stats.bernoulli(0.1)})
    rows = model.sample(2000, rng=0)
    assert "twice | z: continuous" in repr(model)
    assert rows.z.between(0, 1, "neither").all()
    assert rows.treated.dtype == bool
    assert rows.spared.mean() == pytest.approx(0.9, abs=0.03)


def test_a_bare_function_still_acts_on_the_natural_value(linear):
    do = {"x": lambda x: x + 10, "twice": kg.Formula(lambda x: -x)}
    rows = linear.intervene(do).replace({"new": 1}).sample(500, rng=0)
    assert rows.x.mean() == pytest.approx(10, abs=0.2)
    assert (rows.twice == -rows.x).all()


def test_a_policy_may_reverse_an_edge_that_a_value_cuts(linear):
    do = {"x": kg.Formula(lambda y: y / 4), "y": 2.0}
    row = linear.sample(1, rng=0)
    assert linear.sample(1, do=do).x[0] == linear.counterfactual(row, do).x[0] == 0.5
    for ask in (lambda do: linear.sample(1, do=do), lambda do: linear.counterfactual(row, do)):
        with pytest.raises(kg.GraphError, match="cycle"):
            ask({"x": do["x"]})


def test_counterfactuals_keep_the_noise_under_a_policy(linear):
    rows = linear.sample(2000, rng=0)
    for policy in (kg.Formula(lambda z: z / 2), stats.norm(5), {1.5: 0.5, -4: 0.5}):
        altered = linear.counterfactual(rows, {"x": policy}, rng=1)
        np.testing.assert_allclose(altered.y - 2 * altered.x, rows.y - 2 * rows.x, atol=1e-8)
        assert abs(np.corrcoef(altered.x, rows.x)[0, 1]) < 0.1
    assert set(altered.x) == {1.5, -4}
    alone = linear.counterfactual(rows[:1], {"x": kg.Formula(lambda z: z / 2)})
    assert alone.x[0] == rows.z[0] / 2


def test_policies_on_a_fitted_model(trial, table):
    do = {"arm": kg.Formula(lambda dose: np.where(dose > 3, "c", "a")), "flag": {1: 1.0}}
    for rows in (trial.sample(500, do=do, rng=0), trial.counterfactual(table, do, rng=0)):
        noise = rows.response - rows.dose - 10 * (rows.dose > 3) - 3
        assert np.sqrt((noise**2).mean()) < 0.65
        pd.testing.assert_series_equal(rows.dtypes, table.dtypes)
    with pytest.raises(kg.DataError, match="'arm' gives 'z'"):
        trial.sample(1, do={"arm": {"a": 0.5, "z": 0.5}})
    with pytest.raises(kg.DataError, match="policy for 'dose' gives 'much'"):
        trial.counterfactual(table, {"dose": {"much": 1.0}})

"""Imputation, incomplete rows, anomalies and calibration."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg

ROW = {"group": "north", "dose": 2.5, "visits": 6, "cost": 3.0}

pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")


def test_a_missing_number_is_integrated_out(mixed):
    grid = np.linspace(0, 40, 4001)
    expected = integrate.simpson(np.exp(mixed.logpdf(ROW | {"dose": grid})), x=grid)
    assert mixed.logpdf(ROW | {"dose": np.nan})[0] == pytest.approx(np.log(expected), abs=0.005)


@pytest.mark.parametrize(
    ("name", "values", "error"), [("group", ["north", "south"], 1e-9), ("visits", range(200), 0.02)]
)
def test_a_missing_discrete_value_is_summed_out(mixed, name, values, error):
    family = [name, *mixed.graph.successors(name)]
    each = mixed.logpdf(ROW | {name: list(values)}, by_node=True)[family].sum(axis=1)
    expected = np.logaddexp.reduce(each.to_numpy())
    assert mixed.logpdf(ROW | {name: None}, by_node=True).loc[0, family].sum() == pytest.approx(
        expected, abs=error
    )


def test_an_incomplete_row_does_not_depend_on_the_others(mixed, held_out):
    rows = held_out[:12].mask(np.random.default_rng(0).random((12, 4)) < 0.3)
    alone = [mixed.logpdf(rows[k : k + 1])[0] for k in range(12)]
    np.testing.assert_allclose(mixed.logpdf(rows), alone, atol=1e-7)


def test_impute_leaves_everything_else_as_it_was(mixed, held_out):
    rows = held_out.mask(np.random.default_rng(0).random(held_out.shape) < 0.2).assign(note="x")
    original = rows.copy()
    filled = mixed.impute(rows, rng=0)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), original)
    pd.testing.assert_frame_equal(rows, original)


def test_imputed_cells_follow_their_posterior(mixed):
    filled = mixed.impute(pd.DataFrame([ROW | {"dose": np.nan}] * 1500), rng=0)
    grid = np.linspace(0, 40, 4001)
    cdf = integrate.cumulative_simpson(
        np.exp(mixed.logpdf(ROW | {"dose": grid})), x=grid, initial=0
    )
    assert stats.kstest(filled.dose, lambda y: np.interp(y, grid, cdf / cdf[-1])).pvalue > 1e-3


@pytest.mark.parametrize(("name", "value"), [("group", "east"), ("dose", -1.0)])
def test_a_cell_outside_an_inferred_kind_is_named_and_very_unlikely(mixed, name, value):
    with pytest.warns(kg.DataWarning, match=name):
        assert -np.inf < mixed.logpdf(ROW | {name: value})[0] < np.log(1e-6)


@pytest.mark.parametrize(
    ("kind", "value"), [(kg.Continuous(0, None), -1.0), (kg.Integer(), 0.5), (kg.Categorical(), 99)]
)
def test_a_declared_kind_is_strict(kind, value):
    model = kg.fit({"y": np.random.default_rng(0).poisson(3, 200)}, columns={"y": kind})
    with pytest.warns(kg.DataWarning, match="'y'"):
        assert model.logpdf({"y": value})[0] == -np.inf


def test_explain_blames_the_unusual_node(mixed):
    report = mixed.explain(pd.DataFrame([ROW, ROW | {"dose": 0.5, "visits": 12, "cost": 0.0}]))
    assert report.loc[1].surprise.idxmax() == report.loc[1].tail_probability.idxmin() == "visits"
    assert report.loc[0].tail_probability.min() > 0.05
    assert report.logpdf[0].sum() == pytest.approx(mixed.logpdf(ROW)[0])


def test_check_passes_like_rows_and_finds_a_shift(mixed, held_out):
    sound = mixed.check(held_out)
    assert sound.pit_pvalue.min() > 1e-3
    assert sound.coverage_90.tolist() == pytest.approx([0.9] * 4, abs=0.05)
    shifted = mixed.check(held_out.assign(cost=2 * held_out.cost))
    assert shifted.index[shifted.pit_pvalue < 1e-3].tolist() == ["cost"]

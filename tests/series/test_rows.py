"""Scoring and imputing, against the closed forms of a Gaussian autoregression."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg
from kcef_graph._model.series import process_of
from kcef_graph._series.holdout import Holdout


def test_the_score_is_near_that_of_the_true_law(learned, autoregression):
    y = autoregression["y"].to_numpy()
    truth = stats.norm.logpdf(y[1000:], 0.8 * y[999:-1]).mean()
    scores = learned.logpdf(autoregression)
    assert np.isfinite(scores).all()
    assert scores[1000:].mean() == pytest.approx(truth, abs=0.03)


def test_no_row_is_scored_with_a_later_one(learned, autoregression):
    rows = autoregression[:300].copy()
    rows.loc[[50, 51, 190], "y"] = np.nan
    altered = rows.assign(y=rows["y"].where(rows["t"] < 200, -rows["y"]))
    before, after = learned.logpdf(rows), learned.logpdf(altered)
    np.testing.assert_array_equal(before[:200], after[:200])
    assert before[200] != after[200]


def test_a_later_value_is_never_chosen_as_a_parent():
    noise = np.random.default_rng(2).normal(size=401)
    rows = pd.DataFrame({"t": range(400), "echo": noise[:-1], "y": noise[1:]})
    rows["echo"] += np.random.default_rng(3).normal(0, 0.1, 400)
    model = kg.fit(rows[:300], time="t")
    scores = model.logpdf(rows, by_node=True)[300:].mean()
    assert scores["echo"] > 0.5
    assert scores["y"] == pytest.approx(stats.norm.logpdf(noise[301:]).mean(), abs=0.08)


def test_parents_are_judged_by_regressions_on_earlier_rows_alone(learned, autoregression):
    rows = autoregression[:200]
    sheet = process_of(learned).sheet(rows[::-1])
    holdout = Holdout.of(sheet, np.ones(200), np.ones(200, dtype=bool))
    x, y = rows.to_numpy()[holdout.rows].T
    errors = holdout.regressions(x[:, None], y[:, None], 1e-9).errors(np.array([[True]]))
    lines = {k: np.polyfit(x[x < k], y[x < k], 1) for k in range(40, 200, 20)}
    expected = [y[k : k + 20] - np.polyval(line, x[k : k + 20]) for k, line in lines.items()]
    assert errors.item() == pytest.approx(np.square(expected).sum())


def test_rows_may_come_in_any_order(panel, visits, graph):
    shuffled = visits.sample(frac=1, random_state=0)
    again = kg.fit(shuffled, graph, time="week", groups="patient", n_jobs=1)
    np.testing.assert_allclose(again.logpdf(shuffled), panel.logpdf(visits)[shuffled.index])


def test_a_skipped_step_is_integrated_out(stated, autoregression):
    rows = autoregression[:40].drop([10, 20, 21, 22])
    scores = pd.Series(stated.logpdf(rows), rows.index)
    y = autoregression["y"]
    for t, steps in [(9, 1), (11, 2), (12, 1), (23, 4)]:
        deviation = np.sqrt((1 - 0.64**steps) / 0.36)
        exact = stats.norm.logpdf(y[t], 0.8**steps * y[t - steps], deviation)
        assert scores[t] == pytest.approx(exact, abs=1e-9 if steps == 1 else 0.15)
    blanked = autoregression[:40].assign(y=rows["y"])
    np.testing.assert_allclose(stated.logpdf(blanked)[rows.index], scores)


def test_imputations_follow_the_kalman_smoother(stated, autoregression):
    """Each block of four rows is 2, blank, blank, -1."""
    rows = pd.DataFrame({"t": range(2400), "y": [2.0, np.nan, np.nan, -1.0] * 600})
    drawn = stated.impute(rows, rng=0)["y"].to_numpy().reshape(-1, 4)
    assert (drawn[:, [0, 3]] == [2, -1]).all()
    prior = 0.8 ** np.abs(np.subtract.outer(range(4), range(4))) / 0.36
    gain = prior[1:3, [0, 3]] @ np.linalg.inv(prior[np.ix_([0, 3], [0, 3])])
    covariance = prior[1:3, 1:3] - gain @ prior[[0, 3], 1:3]
    white = np.linalg.solve(np.linalg.cholesky(covariance), (drawn[:, 1:3] - gain @ [2, -1]).T)
    assert min(stats.kstest(own, "norm").pvalue for own in white) > 1e-4
    assert abs(np.corrcoef(white)[0, 1]) < 4 / np.sqrt(600)


def test_a_range_counts_by_its_mass_and_informs_the_next_row(stated):
    rows = pd.DataFrame({"t": range(3), "y": [1.0, ">1", 2.0]})
    mass = stats.norm.sf(1, 0.8)
    joint = integrate.quad(lambda y: stats.norm.pdf(y, 0.8) * stats.norm.pdf(2, 0.8 * y), 1, 12)[0]
    np.testing.assert_allclose(stated.logpdf(rows)[1:], np.log([mass, joint / mass]), atol=0.05)
    assert stated.impute(rows, rng=0)["y"][1] > 1


def test_first_rows_have_a_law_of_their_own(panel, visits):
    first = visits[visits["week"] == 0]
    scores = panel.logpdf(visits, by_node=True).loc[first.index]
    truth = stats.norm.logpdf(first["pressure"]).mean()
    assert scores["pressure"].mean() == pytest.approx(truth, abs=0.05)
    assert scores["sex"].mean() == pytest.approx(np.log(0.5), abs=0.02)


def test_check_and_explain_take_each_row_given_its_past(learned, autoregression):
    found = learned.check(autoregression).loc["y"]
    assert found["rows"] == len(autoregression)
    assert found["log_likelihood"] == pytest.approx(learned.logpdf(autoregression).mean())
    assert found["pit_pvalue"] > 1e-4
    jump = pd.DataFrame({"t": range(40), "y": [3.0] * 39 + [-2.0]})
    assert learned.explain(jump)["surprise"].idxmax() == (39, "y")


def test_a_file_keeps_the_model_and_no_identifier(panel, learned, visits, autoregression, tmp_path):
    for model, rows in [(learned, autoregression), (panel, visits)]:
        model.save(tmp_path / "model.kcef")
        for copy in (kg.load(tmp_path / "model.kcef"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.logpdf(rows), model.logpdf(rows))
            assert repr(copy) == repr(model)
    assert b"patient 1" not in zipfile.ZipFile(tmp_path / "model.kcef").read("model.json")


def test_a_stated_node_is_given_again_on_loading(stated, autoregression, tmp_path):
    stated.save(tmp_path / "model.kcef")
    with pytest.raises(kg.ModelFileError, match="holds no functions"):
        kg.load(tmp_path / "model.kcef")
    law = kg.Law(lambda last: stats.norm(0.8 * last), ["y[-1]"])
    loaded = kg.load(tmp_path / "model.kcef", nodes={"y": law})
    np.testing.assert_array_equal(loaded.logpdf(autoregression), stated.logpdf(autoregression))

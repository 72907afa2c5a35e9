"""Forests: their trees, what they leave out, and the nodes that choose them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import kcef_graph as kg
from kcef_graph._fit import constants
from kcef_graph._fit.constants import Grain
from kcef_graph._fit.forest import ForestSettings, promise
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.trees import Targets
from kcef_graph._laws.forest import LEAF, Forest
from kcef_graph._model.node import factor_of

from ..laws import reference

ROWS, PARENTS = 2000, ["a", "b", "c"]
EDGES = [(parent, child) for parent in PARENTS for child in ("y", "label")]


def steps(table):
    a, b, c = (table[name] for name in PARENTS)
    return 2.0 * ((a > 0.3) & (b < 0.2)) - 1.5 * (c > -0.4) * (a < -0.2) + 1.0 * (b > 0.6)


def mean_of(table):
    return steps(table) + table["c"] / 2


def stepped(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=PARENTS)
    label = rng.random(rows) < special.expit(8 * (steps(table) % 2 > 0.25) - 4)
    return table.assign(y=mean_of(table) + rng.normal(0, 0.1, rows), label=label)


@pytest.fixture(scope="module")
def models():
    return [kg.fit(stepped(ROWS, 0), EDGES, estimator=kg.KCEF(forest=f)) for f in (True, False)]


@pytest.fixture
def model(models):
    return models[0]


def has_forest(model, node):
    return "forest" in model.summary().loc[node, "settings"]


def sample_of(values, groups=None):
    sample = Sample.of(values, np.random.default_rng(0))
    return Rows.of(sample if groups is None else replace(sample, group=sample.group[groups])).held


def grown(sample, values, grain, rounds=2):
    axes = np.random.default_rng(0).normal(size=(sample.x.shape[1], 1))
    settings = ForestSettings(axes, rounds, 3, 2, grain, 0)
    return settings, settings.trees(sample, Targets.of_numbers(values)).forest(grain)


@pytest.mark.parametrize("least", [2, 20])
def test_a_vote_is_the_weighted_mean_of_two_or_more_rows(least):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(80, 2)), rng.integers(2, size=80), np.ones(80)])
    sample = replace(sample_of(values), weight=rng.uniform(0.5, 2, 80))
    targets = rng.uniform(size=80)
    settings, forest = grown(sample, targets, Grain(least, 0.0, False, 0.0))
    for tree, votes in enumerate(forest.votes(sample.x)[..., 0]):
        inside = (settings.voters(sample) != tree).all(axis=0)
        shared = (votes[:, None] == votes) * inside * sample.weight
        is_pooled = inside & (np.count_nonzero(shared, axis=1) > 1)
        means = shared[is_pooled] @ targets / shared[is_pooled].sum(axis=1)
        assert votes[is_pooled] == pytest.approx(means, abs=1e-6)
        assert len(np.unique(votes)) > inside.sum() / least / 2


@pytest.mark.parametrize("grain", constants.GRAINS)
def test_no_leaf_holds_one_rows_value(grain):
    sample = sample_of(stepped(300, 0).to_numpy(float)[:, :4])
    _, forest = grown(sample, sample.y, grain)
    assert not np.isin(sample.y.astype(np.float32), forest.values).any()


def test_votes_match_a_plain_recursion_and_are_continuous():
    sample = sample_of(stepped(300, 0).to_numpy(float)[:, :4])
    _, forest = grown(sample, sample.y, Grain(2, 0.5, False, 0.0))
    line = np.linspace([-1, -0.5, 1], [1, 0.5, -1], 20_001)
    votes = forest.votes(line)
    for row in range(0, len(line), 500):
        assert votes[:, row] == pytest.approx(reference.votes(forest, line[row]), abs=1e-12)
    assert np.abs(np.diff(votes, axis=1)).max() < np.ptp(votes) / 100


def test_a_group_has_no_say_in_the_votes_on_it():
    rng, groups = np.random.default_rng(0), np.arange(200) // 4
    sample = sample_of(rng.normal(size=(50, 4))[groups], groups)
    for group in sample.group[[0, 100]]:
        own = sample.group == group
        settings, forest = grown(sample, 1.0 * own, Grain(2, 0.0, False, 0.0), 10)
        assert not forest.votes(sample.x[own], settings.voters(sample[own])).any()
        assert forest.votes(sample.x[own]).mean() == pytest.approx(2 / 3)


@pytest.mark.parametrize("twins", [False, True])
def test_anomalies_in_the_training_table_are_found(twins):
    """A row and its twin that disagree are both unlikely."""
    table = stepped(ROWS, 0)
    if twins:
        table["y"] += np.random.default_rng(1).normal(0, 0.3, ROWS)
        table[1000:] = table[:1000]
        table[[*PARENTS, "y"]] += np.random.default_rng(2).normal(0, 1e-3, (ROWS, 4))
    table.loc[:19, "y"] += np.tile([-1, 1], 10) * (3.0 if twins else 0.6)
    node = kg.fit_conditional(table[PARENTS], table["y"], groups=False)
    assert "forest" in factor_of(node).report.settings
    lowest = np.argsort(node.given(table).logpdf(table["y"]))[: 40 if twins else 20]
    assert (np.unique(lowest % 1000 if twins else lowest) < 20).sum() >= 14


def test_near_copies_promise_nothing_once_they_are_grouped():
    rng, groups = np.random.default_rng(0), np.arange(1200) // 4
    values = rng.normal(size=(300, 4))[groups] + rng.normal(0, 0.01, (1200, 4))

    def promised(sample):
        return promise(sample, Targets.of_numbers(sample.y), sample.values[:, -1:], 0.0, rng)

    assert promised(sample_of(values)) > 0.3
    assert promised(sample_of(values, groups)) == 0


def test_a_tree_that_leads_backwards_is_refused():
    columns = np.array([0, LEAF, LEAF, 0, LEAF])
    forest = Forest(
        np.zeros((1, 0)), np.array([0]), columns, np.zeros(2), np.zeros((3, 1)), np.zeros(2)
    )
    with pytest.raises(ValueError, match="do not make trees"):
        forest.votes(np.zeros((1, 1)))


@pytest.mark.parametrize("node", ["y", "label"])
def test_steps_choose_a_forest_that_gains_on_new_rows(models, node):
    test = stepped(12_000, 1)
    gains = np.subtract(*(model.logpdf(test, by_node=True)[node] for model in models))
    assert [has_forest(model, node) for model in models] == [True, False]
    assert gains.mean() > 3 * stats.sem(gains)


def test_a_forest_follows_steps_more_closely(models):
    test = stepped(12_000, 1)
    errors = [np.mean((model["y"].given(test).mean() - mean_of(test)) ** 2) for model in models]
    assert errors[0] < errors[1] / 2


def test_the_reported_gain_is_that_of_new_rows(model):
    test, train = stepped(3000, 1), stepped(ROWS, 0)
    line = np.polynomial.polynomial.polyvander(train[PARENTS], 1).reshape(ROWS, -1)
    residuals = train["y"] - line @ np.linalg.lstsq(line, train["y"])[0]
    gain = model.logpdf(test, by_node=True)["y"].mean() + stats.norm(0, residuals.std()).entropy()
    assert model.summary().loc["y", "gain"] == pytest.approx(gain, abs=0.2)


def test_smooth_laws_choose_none():
    rng, table = np.random.default_rng(0), stepped(1000, 0)
    mean = np.sin(2 * table["a"]) + table["b"] * table["c"]
    table = table.assign(y=rng.normal(mean, 0.2), label=rng.logistic(2 * mean) > 0)
    model = kg.fit(table, EDGES)
    assert not has_forest(model, "y")
    assert not has_forest(model, "label")


def test_a_forest_learns_from_rows_beyond_the_tuning_sample(monkeypatch):
    """Each row has one near twin with the same response, and nothing else tells of it."""
    monkeypatch.setattr(constants, "TUNING_ROWS", lambda rows: 1500)
    monkeypatch.setattr(constants, "CENTRES", lambda rows: 100)
    rng = np.random.default_rng(0)
    units = rng.normal(size=(1000, 4))
    train, test = (
        np.tile(units, (copies, 1)) + rng.normal(0, 0.02, (1000 * copies, 4)) for copies in (3, 1)
    )
    law = kg.fit_conditional(train[:, :3], train[:, 3], groups=False).given(test[:, :3])
    assert np.median(np.abs(law.median() - test[:, 3])) < 0.05
    assert np.mean(np.abs(law.cdf(test[:, 3]) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.06)


def test_the_density_has_mass_one_and_draws_follow_it(model):
    law = model["y"].given({"a": 0.29, "b": 0.0, "c": 0.5})
    grid = np.sinh(np.linspace(-6, 6, 40_001))
    assert integrate.simpson(law.pdf(grid), x=grid) == pytest.approx(1, abs=1e-4)
    draws = model.sample(2000, do={"a": 0.29, "b": 0.0, "c": 0.5}, rng=0)["y"]
    assert stats.kstest(draws.to_numpy(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("node", ["y", "label"])
def test_the_gradient_integrates_to_the_density_across_every_cut(model, node):
    factor, count = factor_of(model[node]), 100_001
    ends = np.array([[-0.9, -0.5, 0.9], [0.9, 0.8, -0.9]])
    batch = factor.batch(np.linspace(*ends, count))
    logs, _, d_x = batch.value_and_gradient(np.ones(count), np.arange(count))
    rises = integrate.cumulative_trapezoid(d_x @ (ends[1] - ends[0]), dx=1 / (count - 1))
    assert np.abs(rises - (logs[1:] - logs[0])).max() < 0.01 * np.ptp(logs)


@pytest.mark.parametrize("y", [0.25, 2.25])
def test_a_posterior_through_a_forest_matches_quadrature(model, y):
    given, grid = {"b": 0.0, "c": 0.5, "y": y, "label": False}, np.linspace(-1.45, 1.45, 6001)
    density = np.exp(model.logpdf(pd.DataFrame({"a": grid, **given})))
    cdf = np.cumsum(density) / density.sum()
    draws = model.sample(4000, given=given, rng=0)["a"]
    assert stats.kstest(draws, lambda a: np.interp(a, grid, cdf)).statistic < 0.04


def test_a_saved_model_and_a_refit_keep_the_choice(models, tmp_path):
    test = stepped(50, 3)
    for model, chosen in zip(models, (True, False), strict=True):
        model.save(tmp_path / "model.kcef")
        loaded = kg.load(tmp_path / "model.kcef")
        assert np.array_equal(loaded.logpdf(test), model.logpdf(test))
        again = loaded.refit(stepped(ROWS, 0))
        assert has_forest(again, "y") == has_forest(again, "label") == chosen

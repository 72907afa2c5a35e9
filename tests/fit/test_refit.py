"""The seam between tuning and fitting: every estimator heeds weights and groups."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._data.dag import build_dag
from kcef_graph._data.infer import infer_schema
from kcef_graph._fit import constants
from kcef_graph._fit.default.process import gaussian_process, straight_line
from kcef_graph._fit.marginal import Covariance
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.paper.exact import solve_exact
from kcef_graph._fit.rows import Folds, Rows, Sample
from kcef_graph._fit.score import Family
from kcef_graph._laws.regression import Term
from kcef_graph._model.node import Node
from tests.fit.covariances import between

RESPONSES = {
    "default": (lambda y: y, None),
    "exact": (lambda y: y, kg.KCEF.paper(2.0, 2.0, 1e-3)),
    "low rank": (
        lambda y: y,
        kg.KCEF(x_bandwidth=2.0, y_bandwidth=2.0, regularization=1e-3, rank=20),
    ),
    "integer": (lambda y: np.round(5 * y).astype(int), None),
    "atoms": (lambda y: np.maximum(y, 0), None),
    "categorical": (lambda y: y > 0, None),
}


def tuned(table, options=None, **fields):
    rng, schema = np.random.default_rng(0), infer_schema(table)
    task = NodeTask.of(schema, build_dag("full", schema.names), len(schema.names) - 1, options)
    sample = replace(Sample.of(schema.encode(table), rng), **fields)
    return task.tune_and_fit(Rows.of(sample), None, rng), sample


@pytest.mark.parametrize("kind", RESPONSES)
def test_a_refit_repeats_the_fit_and_follows_new_weights(kind):
    x, noise = np.random.default_rng(0).normal(size=(2, 800))
    response, options = RESPONSES[kind]
    table = pd.DataFrame({"x": x, "y": response(x + noise)})
    node, sample = tuned(table, options)
    first, again = (
        Node(f).given(table).logpdf(table.y)
        for f in (node.factor, node.again(Rows.of(sample)).factor)
    )
    np.testing.assert_allclose(again, first, atol=1e-3)

    weight = np.exp(0.5 * noise - 0.125)  # which moves the noise's mean to 0.5
    shifted = Node(node.again(Rows.of(replace(sample, weight=weight))).factor)
    expected = np.average(table.y, weights=weight)
    assert shifted.given(table).mean().mean() == pytest.approx(expected, abs=0.1 * table.y.std())


def test_weights_in_the_exact_solver_are_copies():
    rng = np.random.default_rng(0)
    (x, y), counts = rng.normal(size=(2, 15, 2)), rng.integers(1, 4, 15)
    family = Family(
        kg.GaussianKernel(), np.ones(2), kg.GaussianKernel(), np.ones(2), kg.NormalBase()
    )
    (weighted,) = solve_exact(family, x, y, np.array([0.1]), counts)
    (copied,) = solve_exact(family, x.repeat(counts, 0), y.repeat(counts, 0), np.array([0.1]))
    np.testing.assert_allclose(*(e.features(x) @ e.table(y) for e in (weighted, copied)), atol=1e-9)


def grouped_sample(size):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(size, 2)), np.sort(rng.integers(size // 3, size=size)) / size
    y = np.sin(x[:, 0]) + 0.3 * rng.normal(size=size)
    return Sample(np.column_stack([x, y]), rng.uniform(0.5, 1.5, size), group, rng.random(size))


def test_the_process_leaves_each_group_out():
    sample, term = grouped_sample(400), Term(constants.SMOOTH_KERNEL, 0.1 * np.eye(2), 1.0)
    covariance = Covariance((term, term), 0.2, 0.1)
    fit = gaussian_process(covariance, sample, None, np.random.default_rng(0))
    for group in sample.group[::20]:
        own, others = sample[sample.group == group], sample[sample.group != group]
        matrix = between(covariance, others.x, others.x) + np.diag(0.1 / others.weight)
        expected = between(covariance, own.x, others.x) @ np.linalg.solve(matrix, others.y)
        np.testing.assert_allclose(fit.held_out[sample.group == group], expected, atol=2e-3)


def sharp_process(sample):
    term = Term(constants.SMOOTH_KERNEL, 2 * np.eye(2), 1.0)
    return gaussian_process(
        Covariance((term, term), 0.2, 1e-3), sample, None, np.random.default_rng(0)
    )


@pytest.mark.parametrize("regression", [straight_line, sharp_process])
def test_a_row_has_no_say_in_its_groups_prediction(regression):
    sample = grouped_sample(90)
    own = sample.group == sample.group[40]
    moved = sample.having(np.column_stack([sample.x, sample.y + 0.01 * own]))
    before, after = (regression(rows).held_out for rows in (sample, moved))
    np.testing.assert_allclose(after[own], before[own], atol=1e-9)
    assert np.abs(after - before).max() > 1e-5


def test_folds_and_splits_keep_groups_whole():
    sample = grouped_sample(200)
    folds = Folds.of(sample)
    for part in folds.parts:
        assert not np.isin(sample.group[part], sample.group[folds.others(part)]).any()
    first, rest = Rows.of(sample).split(50)
    assert 50 <= len(first) == np.isin(sample.group, first.group).sum() == 200 - rest.count


def test_grouped_copies_are_not_memorised():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150, 3)).repeat(4, axis=0))
    node, _ = tuned(table, group=rng.random(150).repeat(4))
    assert node.settings.gain < 0.05
    assert tuned(table)[0].settings.gain > 1

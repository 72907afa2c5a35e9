import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import kcef_graph as kg


@pytest.fixture(scope="module")
def model():
    return kg.define({"x": stats.norm(), "y": kg.Law(lambda x: stats.norm(x))})


def test_the_curves_are_the_densities_with_and_without_evidence(model):
    ax = kg.plots.marginal(model, "x", given={"y": 2}, ax=Figure().subplots())
    for line, law in zip(ax.lines, (stats.norm(), stats.norm(1, 0.5**0.5)), strict=True):
        x, heights = line.get_data()
        assert heights == pytest.approx(law.pdf(x), abs=0.03)


def test_an_atom_that_a_policy_makes_is_in_the_legend(model):
    floor = {"x": lambda x: np.maximum(x, 0)}
    ax = kg.plots.marginal(model, "x", {"x": [0, 1, 2, None]}, do=floor, ax=Figure().subplots())
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts == ["model", "data", "50% at 0 (data 33%)", "without do"]


def test_evidence_may_lie_between_the_levels_of_a_root():
    rng = np.random.default_rng(0)
    dose = rng.choice([0, 25, 100], 90)
    model = kg.fit({"dose": dose, "y": dose / 20 + rng.normal(size=90)})
    ax = kg.plots.marginal(model, "y", given={"dose": 50}, ax=Figure().subplots())
    y, heights = ax.lines[-1].get_data()
    assert heights == pytest.approx(model["y"].given({"dose": 50}).pdf(y), abs=0.01)

"""Pictures of blank cells, and of the uncertainty of a fit."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import kcef_graph as kg
from kcef_graph import plots


def drawn(table, **options):
    return plots.missing(table, axes=Figure().subplots(3), **options)


def test_blanks_their_patterns_and_what_goes_with_them():
    rng = np.random.default_rng(0)
    age, noise = np.arange(200.0), rng.normal(size=200)
    table = pd.DataFrame({"age": age, "noise": noise, "arm": np.where(age < 150, "a", "b")})
    table["$wage$"] = np.where(age < 150, rng.normal(size=200), -999)
    table["text"] = ["n/a", *map(str, rng.normal(size=199))]
    cells, patterns, contrasts = drawn(table, na_values=-999)
    np.testing.assert_array_equal(cells.images[0].get_array().sum(axis=0), [0, 0, 0, 50, 1])
    counts = [label.get_text() for label in patterns.get_yticklabels()]
    assert counts == ["149 (74%)", "50 (25%)", "1 (<1%)"]
    found = {text.get_position(): text.get_text() for text in contrasts.texts}
    assert found == {(0, 0): "+1.00", (2, 0): "1.00"}
    assert contrasts.get_xticklabels()[3].get_text() == r"\$wage\$ (25%)"


def test_wide_complete_and_unusable_tables():
    wide = pd.DataFrame(np.ones((10, 50)))
    assert "No column has 5 blank" in drawn(wide)[2].get_title("left")
    wide[49] = np.nan
    cells, _, contrasts = drawn(wide)
    assert "10 blank cells (dark), in the 30 of 50 columns" in cells.get_title("left")
    assert contrasts.get_xticklabels()[-1].get_text() == "49 (100%)"
    with pytest.raises(kg.DataError, match="no column 'z'"):
        drawn(wide, columns=["z"])


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 200)
    table = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=200), "up": rng.random(200) < 0.5})
    table["coin"] = rng.random(200) < 0.5
    model = kg.fit(table, nx.DiGraph({"x": ["y", "up"], "coin": []}))
    return model, model.bootstrap(table, 12)


@pytest.mark.parametrize(
    ("name", "error"), [("y", 1.25 / 200**0.5), ("up", 0.5 / 200**0.5), ("coin", 0.5 / 200**0.5)]
)
def test_the_band_is_about_two_standard_errors_each_way(study, name, error):
    model, replicates = study
    ax = plots.conditional(model[name], replicates=replicates, ax=Figure().subplots())
    outline = ax.collections[-1].get_paths()[0].vertices
    width = np.ptp(outline[outline[:, 0] == outline[np.abs(outline[:, 0]).argmin(), 0], 1])
    assert 0.4 < width / (4 * error) < 2
    assert ax.get_legend().get_texts()[-1].get_text() == "95% band"


def test_replicates_must_be_several_of_the_same_node(study):
    model, replicates = study
    with pytest.raises(kg.DataError, match="two or more models"):
        plots.conditional(model["y"], replicates=model)
    with pytest.raises(kg.DataError, match="other parents"):
        plots.conditional(model["y"], replicates=[m.intervene({"y": 0}) for m in replicates])

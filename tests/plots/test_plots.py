import io
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats

import kcef_graph as kg
from kcef_graph import plots

X, RAIN, COUNT, LEVEL = r"$\bad{x}$", ("rain", 1), 7, "_level"
LEVELS = ["_low", "$a$ & $b$"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 120)
    level = (x + rng.normal(size=120) > 0).astype(int)
    columns = {
        X: x,
        "y": 3 * x + rng.normal(size=120),
        LEVEL: np.take(LEVELS, level),
        RAIN: np.where(rng.random(120) < 0.4, 0, rng.lognormal(0, 0.5, 120)),
        COUNT: rng.poisson(4 + level),
        "stars": rng.integers(1, 4, 120),
        "z": rng.normal(size=120) + 5 * level,
        "same": ["one"] * 120,
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def model(table):
    edges = [(X, child) for child in ("y", LEVEL, RAIN, COUNT, "stars", "z")]
    edges += [(LEVEL, child) for child in (RAIN, COUNT, "stars", "z", "same")]
    quick = kg.KCEF(x_bandwidth=1.0, y_bandwidth=1.0, regularization=0.01)
    return kg.fit(table, edges, estimator=dict.fromkeys([X, RAIN, COUNT, "stars"], quick))


@pytest.fixture
def ax():
    return Figure().subplots()


def shown_text(ax):
    """What a reader sees. A formula would be cut into single glyphs, or fail to parse."""
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg", dpi=20)
    return {text.text for text in ElementTree.fromstring(buffer.getvalue()).findall(".//{*}text")}


def bands(ax):
    [contours] = [found for found in ax.collections if isinstance(found, ContourSet)]
    return contours.get_paths()


@pytest.mark.parametrize(
    ("node", "parent", "expected"),
    [
        (X, None, {X, "density"}),
        (LEVEL, X, {X, *LEVELS}),
        (RAIN, X, {X, str(RAIN), "atom"}),
        (RAIN, LEVEL, {*LEVELS, "atom"}),
        (COUNT, X, {"7", "95%"}),
        ("stars", LEVEL, {"P(stars)", "1", "2", "3"}),
        ("same", LEVEL, {"P(same)", "one"}),
    ],
)
def test_every_type_is_drawn_with_its_text_as_it_is(model, table, ax, node, parent, expected):
    assert plots.conditional(model[node], parent, table, ax=ax) is ax
    assert expected | {"data"} <= shown_text(ax)


def test_the_bands_hold_their_probability_even_where_the_picture_cuts_them(model, table, ax):
    plots.conditional(model["y"], data=table[table["y"].abs() < 4], ax=ax)
    grid = np.linspace(*ax.get_ylim(), 1500)
    for x in (0.0, 1.6):
        points = np.column_stack([np.full_like(grid, x), grid])
        inside = np.cumsum([path.contains_points(points) for path in bands(ax)], axis=0) > 0
        for band, level in zip(inside, (0.5, 0.8, 0.95), strict=True):
            [region] = model["y"].given(x).hdr(level)
            ends = np.minimum(region[[0, -1], [0, 1]], grid[-1])
            np.testing.assert_allclose(grid[band][[0, -1]], ends, atol=0.2)


def test_other_parents_are_held_or_averaged(model, table):
    def likeliest(**options):
        ax = plots.conditional(model["z"], X, ax=Figure().subplots(), **options)
        x, z = bands(ax)[0].vertices.T
        return np.median(z[x < -1.5]), np.median(z[x > 1.5])

    np.testing.assert_allclose(likeliest(at={LEVEL: LEVELS[1]}), (5, 5), atol=1)
    np.testing.assert_allclose(likeliest(data=table), (0, 5), atol=1)


def test_the_default_parent_is_the_most_informative(model, table, ax):
    assert plots.conditional(model["z"], data=table, ax=ax).get_xlabel() == LEVEL


def test_level_curves_are_the_node_s_probabilities(model, ax):
    lines = plots.conditional(model[LEVEL], ax=ax).lines
    for line, level in zip(lines, sorted(LEVELS), strict=True):
        np.testing.assert_allclose(
            line.get_ydata(), model[LEVEL].given(line.get_xdata()).pdf(level)
        )


def test_a_root_s_curve_leaves_its_atom_out(table, ax):
    node = kg.fit({"rain": table[RAIN]})["rain"]
    x, height = plots.conditional(node, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(height, node.given().pdf(x[:, None])[:, 0], atol=0.02)
    assert f"{node.given().pdf(0.0)[0]:.0%} at 0" in shown_text(ax)


def test_a_set_node_is_an_atom(model, ax):
    assert "100% at 2" in shown_text(plots.conditional(model.intervene({"y": 2})["y"], ax=ax))


def test_a_vector_node_shows_one_column(table, ax):
    columns = {"a": table["y"][:20], "b": table["y"][20:40].to_numpy() + 100}
    joint = kg.fit(columns, "joint", estimator=kg.KCEF.paper(1.0, 1.0, 0.1))
    x, height = plots.conditional(joint["joint"], column="b", ax=ax).lines[0].get_data()
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.02)
    assert np.average(x, weights=height) == pytest.approx(100, abs=3)
    with pytest.raises(kg.DataError, match="not vector-valued"):
        plots.calibration(joint, columns, ax=ax)


def test_incomplete_rows_and_unseen_levels_are_left_out(model, table, ax):
    rows = table.head(10).copy()
    rows.loc[0, "z"], rows.loc[1, LEVEL] = np.nan, "new"
    with pytest.warns(kg.DataWarning, match="'new'"):
        plots.conditional(model["z"], X, rows, ax=ax)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), rows[[X, "z"]][2:])


@pytest.mark.parametrize(
    ("node", "options", "message"),
    [
        ("z", {"parent": "level"}, "no parent 'level'. Did you mean '_level'"),
        ("z", {"parent": X}, "also depends on '_level'"),
        ("z", {"parent": X, "at": {X: 0}}, "is on the axis"),
        ("z", {"at": {X: [0, 1]}}, "needs one value"),
        ("y", {"data": {X: [0.0], "y": [np.nan]}}, "No row"),
        (X, {"parent": "y"}, "has no parents"),
    ],
)
def test_conditional_mistakes(model, ax, node, options, message):
    with pytest.raises(kg.DataError, match=message):
        plots.conditional(model[node], ax=ax, **options)


@pytest.mark.parametrize("plot", [plots.conditional, plots.centiles])
@pytest.mark.parametrize("column", [X, "y"])
def test_an_outlier_is_marked_and_stretches_no_axis(model, table, ax, plot, column):
    rows = table.copy()
    rows.loc[0, column] = 1000
    plot(model["y"], X, rows, ax=ax)
    assert max(*ax.get_xlim(), *ax.get_ylim()) < 12
    assert "1 off the scale" in shown_text(ax)
    assert ax.lines[-1].get_marker() == (">" if column == X else "^")


def test_centiles_are_the_node_s_quantiles(model, ax):
    lines = plots.centiles(model["y"], percents=[90, 2.5], ax=ax).lines
    for line, share in zip(lines, (0.025, 0.9), strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(model["y"].given(x).cdf(y), share, atol=1e-4)
    assert {"2.5%", "90%"} <= shown_text(ax)


@pytest.mark.parametrize("whole", [False, True])
def test_averaged_centiles_are_those_of_the_mixture(ax, whole):
    law = stats.poisson if whole else stats.norm
    child = kg.Law(lambda arm, shift: law(3 + 4 * shift))
    model = kg.define({"arm": {"a": 0.5, "b": 0.5}, "shift": stats.uniform(), "y": child})
    rows = model.sample(200, rng=0)
    lines = plots.centiles(model["y"], "arm", rows, percents=[10, 75], ax=ax).lines
    parts = law(3 + 4 * rows["shift"][rows["arm"] == "a"].to_numpy())
    for line, share in zip(lines, (0.1, 0.75), strict=True):
        y = line.get_ydata()[0]
        assert parts.cdf(y - (1 if whole else 0.01)).mean() < share <= parts.cdf(y + 0.01).mean()
    below = np.mean(rows["y"] <= lines[1].get_ydata()[(rows["arm"] == "b").astype(int)])
    assert f"75% (data {below:.0%})" in shown_text(ax)


def test_centile_mistakes(model, ax):
    for name in (X, LEVEL):
        with pytest.raises(kg.DataError, match="no centile curves"):
            plots.centiles(model[name], ax=ax)
    with pytest.raises(ValueError, match="between 0 and 100"):
        plots.centiles(model["y"], percents=[50, 100], ax=ax)


def test_a_model_is_not_a_node(model):
    with pytest.raises(TypeError, match=r"model\['y'\]"):
        plots.conditional(model)


def test_the_graph_shows_every_node_and_edge(model, ax):
    assert plots.graph(model, ax=ax) is ax
    assert {*map(str, model), "constant", "integer"} <= shown_text(ax)
    assert len(ax.patches) == len(model.graph.edges)
    place = {text.get_text().replace(r"\$", "$"): text.xy for text in ax.texts}
    assert all(place[str(a)][0] < place[str(b)][0] for a, b in model.graph.edges)


@pytest.mark.parametrize("nodes", [4, 16])
def test_a_graph_is_layered_and_no_edge_crosses_a_name(ax, nodes):
    dag = nx.DiGraph(list(nx.gnp_random_graph(nodes, 0.7, seed=0).edges))
    plots.graph(dag, ax=ax).figure.draw_without_rendering()
    texts = {int(text.get_text()): text for text in ax.texts}
    along = int(nodes == 16)
    for (parent, child), line in zip(dag.edges, ax.lines, strict=True):
        assert texts[parent].xy[along] < texts[child].xy[along]
        points = ax.transData.transform(line.get_xydata())
        boxes = [text.get_window_extent() for name, text in texts.items() if name != parent]
        assert not any(box.count_contains(points) for box in boxes)


def test_a_huge_graph_or_a_cycle_is_refused(ax):
    with pytest.raises(kg.GraphError, match="subgraph"):
        plots.graph(nx.path_graph(101, nx.DiGraph), ax=ax)
    with pytest.raises(kg.GraphError, match="has a cycle"):
        plots.graph(nx.cycle_graph(3, nx.DiGraph), ax=ax)


def test_pairs_puts_draws_and_data_together(model, table):
    draws, axes = table.assign(y=table["y"] + 50), Figure().subplots(3, 3)
    assert plots.pairs(model, table, columns=[X, "y", LEVEL], draws=draws, axes=axes) is axes
    made, seen = (cloud.get_offsets() for cloud in axes[1, 0].collections)
    np.testing.assert_array_equal(seen, table[[X, "y"]])
    np.testing.assert_array_equal(made, draws[[X, "y"]])
    assert {X, "y", LEVEL, *LEVELS, "data", "draws"} <= shown_text(axes[0, 0])
    with pytest.raises(ValueError, match="2 columns need 2 × 2 axes"):
        plots.pairs(model, table, columns=[X, "y"], draws=draws, axes=axes)


def test_pairs_chooses_related_columns_and_names_the_rest():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 9)), columns=list("abcdefghi"))
    rows[list("defgh")] += 3 * np.abs(rows[["i"]].to_numpy())
    rows.loc[::7, "e"], rows["a"] = np.nan, 1.0
    model, axes = kg.define(dict.fromkeys(rows, stats.norm())), Figure().subplots(6, 6)
    plots.pairs(model, rows.drop(columns="c"), axes=axes)
    assert [ax.get_xlabel() for ax in axes[-1]] == list("defghi")
    assert axes[0, -1].texts[0].get_text().split("\n")[1:] == ["a", "b", "c"]


def test_one_name_needs_no_list(model, table, ax):
    assert LEVEL in shown_text(plots.calibration(model, table, nodes=LEVEL, ax=ax))
    assert plots.pairs(model, table, columns=LEVEL, draws=table, axes=[[ax]]).shape == (1, 1)


def test_new_axes_come_from_pyplot(model, table):
    axes = plots.pairs(model, table, columns=[COUNT], draws=table)
    assert axes.shape == (1, 1)
    assert plt.gca() is axes[0, 0]
    plt.close(axes[0, 0].figure)


@pytest.mark.parametrize(("shift", "within"), [(0, True), (1, False)])
def test_calibration_leaves_the_band_when_the_data_has_moved(model, table, ax, shift, within):
    rows = table.assign(y=table["y"] + shift)
    plots.calibration(model, rows, nodes=["y", LEVEL], ax=ax)
    distance = np.abs(ax.lines[1].get_ydata()).max()
    assert distance == pytest.approx(model.check(rows)["pit_distance"]["y"], abs=0.011)
    assert (distance < ax.patches[0].get_height() / 2) == within
    assert {"y", LEVEL} <= shown_text(ax)

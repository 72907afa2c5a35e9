"""One HTML page that checks a model against a table."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kcef_graph import __version__, plots
from kcef_graph._cli import html, side_by_side
from kcef_graph._common.drawing import MOST_EDGES, MOST_NODES
from kcef_graph._common.errors import (
    DataError,
    DataWarning,
    ExtrapolationWarning,
    SamplingWarning,
    warn,
)
from kcef_graph._common.parallel import progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.cells import has_numbers
from kcef_graph._data.names import listing
from kcef_graph._data.roles import Roles
from kcef_graph._laws.inputs import input_names
from kcef_graph._model.model import Model, network_of
from kcef_graph._model.node import Node, factor_of
from kcef_graph._model.series import process_of
from kcef_graph._queries import tables
from kcef_graph._sampling.diagnose import diagnose
from kcef_graph._series.process import Process
from kcef_graph._structure.independence import check_graph
from kcef_graph.plots._pairs import most_related

_MOST_ROWS, _MOST_PANELS, _DRAWS, _LEVEL = 5000, 24, 250, 0.01
_MOST_TESTED, _LEAST_TESTED, _SHOWN_TESTS = 60, 30, 10
_MOST_STEPS = 12

_Card = tuple[str, str, bool]
"""A title, a figure, and whether that is a fault."""


def render(
    model: Model,
    table: pd.DataFrame,
    names: tuple[str, str],
    rng: np.random.Generator,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> str:
    """The page's text. `names` are what to call the model and the table."""
    if not len(table):
        raise DataError(f"{names[1]} has no rows. Give a table to check the model against.")
    if (process := process_of(model)) is not None:
        return _series_page(model, process, table, names, int(rng.integers(2**32)), progress)
    chosen = np.sort(rng.permutation(len(table))[:_MOST_ROWS])
    rows, seed = table.iloc[chosen], int(rng.integers(2**32))
    with _noted_warnings() as notes:
        scores = model.logpdf(rows, n_jobs=n_jobs, progress=progress)
        checks = model.check(rows, rng=seed)
        verdict = diagnose(model.sample_chains(_DRAWS, rng=rng, n_jobs=n_jobs, progress=progress))
        tidy = _tidy(model, rows, rng)
        sections = [
            *_structure(model),
            *_independences(model, tidy, rows, seed),
            *_survival(model, rows, seed),
            *_conditionals(model, tidy, checks, seed, progress),
            *_draws(model, tidy, seed, progress),
            *_calibration(model, rows, checks, seed),
            *_diagnosis(verdict),
        ]
    which = f"random rows of the {len(table):,} in" if len(rows) < len(table) else "rows of"
    opening = f"Checked against {len(rows):,} {which} {names[1]} by kcef-graph {__version__}."
    is_sound = verdict["ok"]
    sampled = ("Nodes sampled soundly", f"{is_sound.sum()} of {len(verdict)}", not is_sound.all())
    cards = [*_headlines(model, scores, checks), sampled]
    return _page(names[0], opening, cards, notes, sections)


def _page(
    name: str, opening: str, cards: list[_Card], notes: list[str], sections: list[str]
) -> str:
    parts = [html.text("p", opening), html.cards(cards)]
    parts += [html.text("h2", "Warnings"), html.bullets(notes)] if notes else []
    return html.page(f"Model report: {name}", parts + sections)


def _series_page(
    model: Model,
    process: Process,
    table: pd.DataFrame,
    names: tuple[str, str],
    seed: int,
    progress: bool | None,
) -> str:
    """Every row is checked, since a sample would part the rows from their lags."""
    with _noted_warnings() as notes:
        checks = model.check(table, rng=seed)
        cards = _headlines(model, model.logpdf(table, progress=progress), checks)
        sections = [
            *_structure(model),
            *_forecasts(model, process, table, seed),
            *_calibration(model, table, checks, seed),
        ]
    opening = f"Checked against {len(table):,} rows of {names[1]} by kcef-graph {__version__}."
    return _page(names[0], opening, cards, notes, sections)


def _forecasts(model: Model, process: Process, table: pd.DataFrame, seed: int) -> Iterator[str]:
    sheet = process.sheet(table)
    source = sheet.source[sheet.group == sheet.lengths.argmax()]
    steps = min(_MOST_STEPS, len(source) // 2)
    if not steps:
        return
    rows, history = (table.iloc[own[own >= 0]] for own in (source, source[:-steps]))
    times = None if process.timeline.is_regular else rows[[process.timeline.name]][-steps:]
    paths = model.forecast(history, steps, given=times, rng=seed, progress=False)
    names = [n for n, own in paths.items() if has_numbers(own) and n not in process.constants]
    images = []
    for name in names[:_MOST_PANELS]:
        figure = _figure(5.4, 3.7)
        plots.forecast(paths, rows, column=name, ax=figure.subplots())
        images.append(html.image(figure, f"A forecast of {name}, with the data"))
    if images:
        yield html.text("h2", "Forecasts")
        yield html.text("p", f"The longest series is forecast from {steps} steps before its end.")
        yield html.gallery(images)


def _tidy(model: Model, rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The model's columns and exposures, with a draw in each range.

    This also fills the columns that an intervention has set, and blanks unseen levels.
    """
    cells = tables.read(network_of(model), rows, entries=False)
    return cells.network.schema.decode(tables.with_ranges_drawn(cells, rng))


def _survival(model: Model, rows: pd.DataFrame, seed: int) -> Iterator[str]:
    schema = network_of(model).schema
    censored = [schema.columns[k] for k in schema.noted]
    censored = [c for c in censored if c.observation.exposure is None and not c.levels]
    if not censored:
        return
    yield html.text("h2", "Censored columns")
    yield html.text(
        "p",
        "Each curve lies over the estimate of Kaplan and Meier, or of Turnbull, from these rows. "
        "In the pictures below, each range is shown as one draw from the model within it.",
    )
    images = []
    for column in censored[:_MOST_PANELS]:
        figure = _figure(5.4, 3.7)
        plots.survival(model, column.name, rows, ax=figure.subplots(), rng=seed)
        images.append(html.image(figure, f"The survival curve of {column.name}"))
    yield html.gallery(images)


def _draws(model: Model, rows: pd.DataFrame, seed: int, progress: bool | None) -> Iterator[str]:
    if not input_names(network_of(model)):
        yield from _pairs(model, rows, seed)
        yield from _synthetic(model, rows, seed, progress)
        return
    yield html.text("h2", "Data and draws")
    yield html.text(
        "p", "They are not compared, since draws have no delayed entry and an exposure of 1."
    )


@contextmanager
def _noted_warnings() -> Iterator[list[str]]:
    """Give a list that ends up with the package's distinct warnings, and pass all of them on."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        for category in (ours := (DataWarning, ExtrapolationWarning, SamplingWarning)):
            warnings.simplefilter("always", category)
        yield notes
    for message, kind in dict.fromkeys((str(found.message), found.category) for found in caught):
        notes += [message] * (kind in ours)
        warn(message, kind)


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _miscalibrated(checks: pd.DataFrame) -> pd.Series:
    return checks["pit_pvalue"] < _LEVEL / len(checks)


def _headlines(model: Model, scores: Array, checks: pd.DataFrame) -> list[_Card]:
    tested, failed = checks["pit_pvalue"].notna().sum(), _miscalibrated(checks).sum()
    calibrated = f"{tested - failed} of {tested}" if tested else "not tested"
    return [
        ("Nodes and edges", f"{len(model.graph):,} and {len(model.graph.edges):,}", False),
        ("Mean log-density per row", f"{scores.mean():.3f}", not np.isfinite(scores).all()),
        ("Nodes that pass calibration", calibrated, failed > 0),
    ]


def _structure(model: Model) -> Iterator[str]:
    yield html.text("h2", "Model")
    yield html.text(
        "p",
        "Gain is the held-out log-likelihood per row above a linear Gaussian model, or above the "
        "levels' frequencies for a categorical node. Rows are those of the training table.",
    )
    yield html.table(model.summary().drop(columns=["bandwidths", "settings"]))
    graph = model.graph
    if len(graph) > MOST_NODES or len(graph.edges) > MOST_EDGES:
        yield html.text("p", "The graph is too large to draw.")
    elif graph.edges:
        figure = _figure(8, float(np.clip(1.2 + 0.45 * len(graph), 2.2, 7)))
        plots.graph(model, ax=figure.subplots())
        yield html.image(figure, "The model's graph")


def _independences(model: Model, rows: pd.DataFrame, raw: pd.DataFrame, seed: int) -> Iterator[str]:
    varying = [c for c in network_of(model).schema.columns if rows[c.name].nunique() > 1]
    if not 1 < len(varying) <= _MOST_TESTED or len(rows) < _LEAST_TESTED:
        return
    kinds = {column.name: column.declaration(False) for column in varying}
    roles = Roles().recalling_columns(network_of(model).schema, kinds)
    inputs = Roles(entry=roles.entry, exposure=roles.exposure).named(raw.columns)
    table = pd.concat([rows[list(kinds)], raw[inputs].set_axis(rows.index)], axis=1)
    tests = check_graph(
        table,
        model.graph,
        columns=kinds,
        entry=roles.entry,
        exposure=roles.exposure,
        rng=seed,
        progress=False,
    )
    yield html.text("h2", "Test of the graph")
    if tests.empty:
        yield html.text("p", "The graph implies no independence, so there is nothing to test.")
        return
    first, failed = tests.iloc[0], (~tests["ok"]).sum()
    verdict = f" The edge most likely missing is {first['other']} → {first['node']}." * bool(failed)
    yield html.text(
        "p", f"Of {len(tests):,} independences that it implies, {failed:,} fail.{verdict}"
    )
    shown = tests.head(_SHOWN_TESTS).set_index("node")
    yield html.table(shown, ~shown["ok"])


def _varies(node: Node) -> bool:
    return factor_of(node).column.describe() != "constant" and not (
        factor_of(node).law.setting is not None
    )


def _conditionals(
    model: Model, rows: pd.DataFrame, checks: pd.DataFrame, seed: int, progress: bool | None
) -> Iterator[str]:
    panels = [
        model[name]
        for name, count in checks["rows"].items()
        # Rows that entered late are no sample of their node's law.
        if count
        and _varies(model[name])
        and factor_of(model[name]).column.observation.entry is None
    ]
    shown, images = panels[:_MOST_PANELS], []
    with progress_bar("Drawing", len(shown), progress) as bar:
        for node in shown:
            images.append(_conditional(node, rows, seed))
            bar.update()
    yield html.text("h2", "Conditional distributions")
    yield html.text(
        "p",
        "Each node is shown along the parent that tells most about it, averaged over its other "
        "parents. The bands are the smallest regions that hold 50%, 80% and 95% of the probability."
        + f" These are the first {len(shown)} of {len(panels)} nodes."
        * (shown != panels),
    )
    yield html.gallery(images)


def _conditional(node: Node, rows: pd.DataFrame, seed: int) -> str:
    figure = _figure(5.4, 3.7)
    # The picture's own grid passes the end of any follow-up, of which the draws have warned.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The answer concerns", ExtrapolationWarning)
        plots.conditional(node, data=rows, ax=figure.subplots(), rng=seed)
    return html.image(figure, f"The fitted distribution of {node.columns[0]}, with the data")


def _pairs(model: Model, rows: pd.DataFrame, seed: int) -> Iterator[str]:
    varied = [name for name, values in rows.items() if values.nunique() > 1]
    if not varied:
        return
    columns = most_related(model, rows[varied])
    omitted = [name for name in varied if name not in columns]
    side = max(4.5, 1.7 * len(columns) + 0.6)
    figure = _figure(side, 0.9 * side)
    axes = figure.subplots(len(columns), len(columns))
    plots.pairs(model, rows, columns=columns, axes=axes, rng=seed)
    yield html.text("h2", "Data and draws")
    yield html.text(
        "p",
        "Draws from the whole model should be hard to tell from the data."
        + f" These columns depend most on each other. Not shown: {listing(omitted)}."
        * bool(omitted),
    )
    yield html.image(figure, "The data and the model's draws, for each pair of columns")


def _synthetic(model: Model, rows: pd.DataFrame, seed: int, progress: bool | None) -> Iterator[str]:
    if len(rows) < _LEAST_TESTED:
        return
    columns = side_by_side.columns(model, rows, np.random.default_rng(seed), progress)
    yield html.text("h2", "Real and synthetic columns")
    yield html.text(
        "p",
        "Synthetic rows are the model's draws, given the rounding, heaps, range and blanks of "
        "these rows, as kcef-graph synthesize does. All but formulas match by design; "
        "the marks show the draws before that. This is no guarantee of privacy."
        + f" These are the first {_MOST_PANELS} of {len(columns)} columns."
        * (len(columns) > _MOST_PANELS),
    )
    images = []
    for column in columns[:_MOST_PANELS]:
        side_by_side.draw((figure := _figure(5.4, 2.7)).subplots(), column)
        images.append(html.image(figure, f"Real and synthetic values of {column.column.name}"))
    yield html.gallery(images)


def _calibration(
    model: Model, rows: pd.DataFrame, checks: pd.DataFrame, seed: int
) -> Iterator[str]:
    yield html.text("h2", "Calibration")
    yield html.text(
        "p",
        "A calibrated node has uniform cdf values (PIT), and its 50% and 90% intervals cover those "
        f"shares of the rows. A shaded node fails at the {_LEVEL:.0%} level, corrected for the "
        "number of nodes. On rows that the model was fitted to, these figures are optimistic.",
    )
    yield html.table(checks, _miscalibrated(checks))
    if checks["pit_pvalue"].notna().any():
        figure = _figure(8, 3.8)
        plots.calibration(model, rows, ax=figure.subplots(), rng=seed)
        yield html.image(figure, "Each node's observed less expected share of rows, by quantile")


def _diagnosis(verdict: pd.DataFrame) -> Iterator[str]:
    yield html.text("h2", "Sampler diagnosis")
    yield html.text(
        "p",
        f"Whether 4 chains of {_DRAWS} draws by ancestral HMC follow the model. This judges the "
        "sampler and not the fit. Categorical nodes are drawn exactly, and have no HMC figures.",
    )
    yield html.table(verdict.drop(columns="method"), ~verdict["ok"])

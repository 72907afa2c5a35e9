"""How far ranks are from uniform: nodes' on held-out rows, or true parameters' in posteriors."""

from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import kstwo

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.names import one_or_many, suggest
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model, frame_for, network_of
from kcef_graph._model.series import process_of
from kcef_graph._queries import tables
from kcef_graph._queries.series.rows import ranks_and_logs
from kcef_graph._sampling.checks import distance_from_uniform
from kcef_graph._sampling.ranks import evidence_ranks


def calibration(
    model: Model | pd.DataFrame,
    data: Table | None = None,
    *,
    nodes: Iterable[Hashable] | None = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw, for each node, the share of rows below each predicted quantile, less the share due.

    A calibrated node's curve stays in the grey band 95% of the time. The band is that of the node
    with the fewest complete rows. The eight nodes that stray furthest are named.

    For the result of `Model.calibrate`, a curve is the share of runs in which the true value lay
    below the posterior's quantile. A hump means that the posteriors lie too high, a dip that they
    lie too low, and a hump followed by a dip that they are too narrow.

    Args:
        model: A fitted model, or the result of `Model.calibrate`.
        data: Rows that the model was not fitted to. A result of `calibrate` takes none.
        nodes: The nodes to show; by default all but the vector-valued ones, which have no cdf.
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator, which places discrete values within their step.

    Returns:
        The axes.

    Raises:
        DataError: No chosen node has a cdf and a complete row.
        TypeError: A model comes without `data`, or a result of `calibrate` with it.

    >>> kg.plots.calibration(model, table).get_xlabel()
    'predicted quantile'
    """
    if isinstance(model, pd.DataFrame) and data is None:
        ranks = _simulated_ranks(model, nodes)
        quantile, cases = "posterior quantile", "truths"
    elif data is None:
        raise TypeError("A model needs data: rows that it was not fitted to.")
    else:
        frame = frame_for(cast(Model, model), data, encoding)
        ranks = _ranks(model, frame, nodes, np.random.default_rng(rng))
        quantile, cases = "predicted quantile", "rows"
    worst = sorted(ranks, key=lambda name: -distance_from_uniform(ranks[name]))
    named = [name for name in ranks if name in worst[: len(style.PALETTE)]]
    colours, ax = dict(zip(named, style.PALETTE, strict=False)), style.prepared(ax)
    band, grid = kstwo.ppf(0.95, min(map(len, ranks.values()))), np.linspace(0, 1, 101)
    shade = ax.axhspan(-band, band, color="#eceff2", linewidth=0, zorder=0)
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=1)
    entries: list[tuple[Artist, str]] = []
    for name, values in ranks.items():
        excess = np.searchsorted(np.sort(values), grid, side="right") / len(values) - grid
        if name in colours:
            [line] = ax.plot(grid, excess, color=colours[name], linewidth=1.6, zorder=3)
            entries.append((line, style.label(name, 22)))
        else:
            ax.plot(grid, excess, color=style.GREY, linewidth=0.7, zorder=2)
    reach = max(1.4 * band, 1.1 * distance_from_uniform(ranks[worst[0]]))
    ax.set(xlim=(0, 1), ylim=(-reach, reach))
    ax.set(xlabel=quantile, ylabel=f"share of {cases} below it: observed − due")
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * round(share, 9):g}%".replace("-", "−"))
    style.legend(ax, [*entries, (shade, "95% band")], loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _simulated_ranks(
    result: pd.DataFrame, nodes: Iterable[Hashable] | None
) -> dict[Hashable, Array]:
    ranks = result.attrs.get("ranks")
    names = list(result.index) if nodes is None else one_or_many(nodes)
    if not (ranks and names):
        raise DataError("Pass a model and rows, or the table that model.calibrate returned.")
    for name in names:
        if name not in ranks:
            raise DataError(f"{name!r} was not calibrated. {suggest(name, ranks, 'unknowns')}")
    return {name: np.array(ranks[name]) for name in names}


def _all_ranks(model: Model, frame: pd.DataFrame, rng: np.random.Generator) -> Array:
    if (process := process_of(model)) is not None:
        return np.asarray(ranks_and_logs(process, frame, rng)[0])
    network = network_of(model)
    wider, evidence = tables.read(network, frame)
    return evidence_ranks(wider, evidence, rng)[0][:, tables.model_nodes(network, wider)]


def _ranks(
    model: Model, frame: pd.DataFrame, nodes: Iterable[Hashable] | None, rng: np.random.Generator
) -> dict[Hashable, Array]:
    names = list(model)
    chosen = [names.index(model[n].name) for n in (names if nodes is None else one_or_many(nodes))]
    ranks = _all_ranks(model, frame, rng)
    known = ~np.isnan(ranks)
    found = {names[k]: ranks[known[:, k], k] for k in chosen if known[:, k].any()}
    if not found:
        raise DataError(
            "There is no calibration to draw. It needs a node that is not vector-valued, and rows "
            "that are complete for it and its parents."
        )
    return found

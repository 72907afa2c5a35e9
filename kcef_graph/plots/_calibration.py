"""How far each node's cdf values on held-out rows are from uniform."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import kstwo

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import one_or_many
from kcef_graph._data.types import Table
from kcef_graph._laws.network import Network
from kcef_graph._model.model import Model, frame_for, network_of
from kcef_graph._queries import tables
from kcef_graph._sampling.checks import distance_from_uniform
from kcef_graph._sampling.ranks import evidence_ranks


def calibration(
    model: Model,
    data: Table,
    *,
    nodes: Iterable[Hashable] | None = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw, for each node, the share of rows below each predicted quantile, less the share due.

    A calibrated node's curve stays in the grey band 95% of the time. The band is that of the node
    with the fewest complete rows. The eight nodes that stray furthest are named.

    Args:
        model: A fitted model.
        data: Rows that the model was not fitted to.
        nodes: The nodes to show; by default all but the vector-valued ones, which have no cdf.
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator, which places discrete values within their step.

    Returns:
        The axes.

    Raises:
        DataError: No chosen node has a cdf and a complete row.

    >>> kg.plots.calibration(model, table).get_xlabel()
    'predicted quantile'
    """
    frame = frame_for(model, data, encoding)
    ranks = _ranks(network_of(model), frame, nodes, np.random.default_rng(rng))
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
    ax.set(xlabel="predicted quantile", ylabel="share of rows below it: observed − due")
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * round(share, 9):g}%".replace("-", "−"))
    style.legend(ax, [*entries, (shade, "95% band")], loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _ranks(
    network: Network, data: Table, nodes: Iterable[Hashable] | None, rng: np.random.Generator
) -> dict[Hashable, Array]:
    names = network.dag.nodes if nodes is None else one_or_many(nodes)
    chosen = [network.index(name) for name in names]
    wider, evidence = tables.read(network, as_frame(data))
    ranks = evidence_ranks(wider, evidence, rng)[0][:, tables.model_nodes(network, wider)]
    known = ~np.isnan(ranks)
    found = {network.dag.nodes[k]: ranks[known[:, k], k] for k in chosen if known[:, k].any()}
    if not found:
        raise DataError(
            "There is no calibration to draw. It needs a node that is not vector-valued, and rows "
            "that are complete for it and its parents."
        )
    return found

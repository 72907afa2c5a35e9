"""One column's distribution, with the rest summed out."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._model.distribution import Distribution
from kcef_graph._model.model import Model, frame_for, network_of
from kcef_graph._queries import marginal as query
from kcef_graph._queries.evidence import Given, case_evidence
from kcef_graph._queries.interventions import Do
from kcef_graph.plots import _panels as panels
from kcef_graph.plots._profile import Profile
from kcef_graph.plots._scale import Scale, bulk, codes

_MOST_ATOMS = 5


def _law(
    network: Network, column: Hashable, do: Do, given: Given, rng: np.random.Generator
) -> Factor:
    network, evidence = case_evidence(network, do, given)
    return single_threaded(query.marginal, network, column, evidence, None, rng, False)


def _with_points(law: Factor) -> Column:
    """The column, with any few values that the query has given a probability of their own."""
    column, batch = law.column, law.batch(np.zeros((1, 1)))
    if not isinstance(column.kind, Continuous):
        return column
    points = np.unique(batch.support.atoms)
    atoms = (*column.kind.atoms, *points[batch.log_table(points)[0] > np.log(0.005)])
    if len(set(atoms)) > _MOST_ATOMS or not points.size:
        return column
    if column.excludes(np.array(atoms)).any():
        return replace(column, kind=Continuous(atoms=atoms))
    return replace(column, kind=replace(column.kind, atoms=atoms))


def _values(column: Column, data: Table | None) -> Array:
    values = np.empty(0) if data is None else codes(Schema((column,)), data)[:, 0]
    return values[np.isfinite(values)]


def marginal(
    model: Model,
    column: Hashable,
    data: Table | None = None,
    *,
    do: Do = None,
    given: Given = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw a column's density or probabilities, over a histogram of the data.

    Under `do` or `given`, the distribution without them is drawn too, in grey.

    Args:
        model: The model.
        column: The column to show.
        data: A table with that column. All of its rows are shown, whatever `given` says.
        do: Interventions, as in `Model.sample`.
        given: One case of evidence, as in `Model.sample`.
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator.

    Returns:
        The axes.

    Raises:
        DataError: The column is unknown, or the evidence is impossible.

    >>> kg.plots.marginal(model, "x", given={"y": 1}).get_ylabel()
    'density'
    """
    network, rng = network_of(model), np.random.default_rng(rng)
    data = None if data is None else frame_for(model, data, encoding)
    laws = [_law(network, column, do, given, rng)]
    words = [
        word for word, part in (("do", do), ("given", given)) if part is not None and len(part)
    ]
    laws += [_law(network, column, None, None, rng)] if words else []
    profiles = [
        Profile(Distribution(law.in_steps, np.zeros((1, 1))), np.ones((1, 1)), None) for law in laws
    ]
    shown = _with_points(laws[0])
    values = _values(shown, data)
    extent = np.concatenate([bulk(shown, values), *(profile.extent() for profile in profiles)])
    scale, ax = Scale.of(shown, extent, margin=0.02), style.prepared(ax)
    entries = []
    if words:
        overall = replace(scale, column=_with_points(laws[1]))
        line = panels.curve(ax, profiles[1], overall, style.GREY)
        line.set(markersize=9, markerfacecolor="none")
        entries.append((line, f"without {' and '.join(words)}"))
    style.legend(ax, panels.marginal(ax, profiles[0], scale, values) + entries)
    return ax

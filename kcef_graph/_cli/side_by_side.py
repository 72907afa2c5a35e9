"""Each column of a table beside a synthetic one, for the report."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column
from kcef_graph._fit.rows import Sample
from kcef_graph._model.model import Model, network_of
from kcef_graph._synthesis.api import draw_rows
from kcef_graph._synthesis.disclosure import SHARED
from kcef_graph._synthesis.synthesizer import Synthesizer
from kcef_graph.plots._scale import Scale

_DRAWS, _CELLS = 4000, 30
_REAL, _SYNTHETIC, _DRAWN = "#8a96a1", "#2b7bba", "#d1622b"


class Versions(NamedTuple):
    """The codes of one column."""

    column: Column
    real: Array
    synthetic: Array
    drawn: Array


def columns(
    model: Model, rows: pd.DataFrame, rng: np.random.Generator, progress: bool | None
) -> list[Versions]:
    """Those that vary. A cell that the model cannot give counts as blank."""
    network = network_of(model)
    schema, real = network.schema, network.schema.encode(rows)
    for column, codes in zip(schema.columns, real.T, strict=True):
        codes[column.excludes(codes)] = np.nan
    real = np.where(np.isnan(network.fixed), real, network.fixed)
    # The report shows the real rows too, so there is nothing to hide.
    subjects = np.full(len(real), SHARED)
    synthesizer = Synthesizer.of(network, real, subjects, Sample.of(real, rng), rng, None, progress)
    synthetic = draw_rows(synthesizer, _DRAWS, None, rng, None, progress)
    drawn = schema.encode(model.sample(_DRAWS, rng=rng, progress=progress))
    found = map(Versions, schema.columns, real.T, synthetic.T, drawn.T)
    return [versions for versions in found if pd.Series(versions.real).nunique() > 1]


def draw(ax: Axes, versions: Versions) -> None:
    """Shares of the cells that are not blank. The legend gives the blanks."""
    scale = Scale.of(versions.column, versions.real)
    edges = scale.edges(_CELLS)
    middles, width = (edges[1:] + edges[:-1]) / 2, 0.42 * (edges[1] - edges[0])
    real, synthetic, drawn = (
        np.histogram(codes[~np.isnan(codes)], edges)[0] / max((~np.isnan(codes)).sum(), 1)
        for codes in versions[1:]
    )
    blanks = [f", {np.isnan(codes).mean():.1%} blank" for codes in versions[1:3]]
    notes = blanks if np.isnan(versions.real).any() else ["", ""]
    shown: list[Any] = [
        ax.bar(middles - width / 2, real, width, color=_REAL, label="real" + notes[0]),
        ax.bar(
            middles + width / 2, synthetic, width, color=_SYNTHETIC, label="synthetic" + notes[1]
        ),
        ax.hlines(drawn, middles - width, middles + width, color=_DRAWN, label="draws"),
    ]
    scale.frame(ax.xaxis)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(handles=shown, loc=(0, 1), ncols=3, frameon=False, fontsize="small")

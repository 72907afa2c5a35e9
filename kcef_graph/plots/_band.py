"""The uncertainty of a fit, as the spread of a curve over its bootstrap replicates."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import stats

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._laws.factor import Factor
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node, factor_of
from kcef_graph.plots._panels import GRID, Entries, heights, likeliest
from kcef_graph.plots._profile import Profile
from kcef_graph.plots._scale import Scale

_CELLS, _OPACITY = 100, 0.3
_KEY = "95% band"


def counterparts(factor: Factor, replicates: Iterable[Model | Node] | None) -> list[Factor]:
    """The same node in each replicate, reading its parents as `factor` does."""
    if replicates is None:
        return []
    listed = [] if isinstance(replicates, Model | Node) else list(replicates)
    if len(listed) < 2 or not all(isinstance(other, Model | Node) for other in listed):
        raise DataError("replicates= needs two or more models, as from model.bootstrap(data, 20).")
    found = [factor_of(m if isinstance(m, Node) else m[factor.name]) for m in listed]
    if any((f.columns, f.parents) != (factor.columns, factor.parents) for f in found):
        raise DataError(
            f"A replicate of {factor.name!r} has other parents or columns. Use bootstrap on the "
            "model that this node is from."
        )
    return [other.offered(factor.predictors.columns) for other in found]


def _band(
    ax: Axes, grid: Array, curves: Array, colour: str, coarse: bool, limits: tuple[float, float]
) -> None:
    """Around the first curve, from the deviation of the others. Their extremes would be noisier."""
    reach = stats.t.ppf(0.975, len(curves) - 2) * curves[1:].std(axis=0, ddof=1)
    lower, upper = (curves[0] - reach).clip(*limits), (curves[0] + reach).clip(*limits)
    if coarse:
        ax.vlines(grid, lower, upper, color=colour, alpha=2 * _OPACITY, linewidth=5, zorder=4)
    else:
        ax.fill_between(grid, lower, upper, color=colour, alpha=_OPACITY, linewidth=0, zorder=4)


def _medians(profile: Profile, y: Scale) -> Array:
    edges = y.edges(_CELLS)
    below = profile.cumulative(edges)
    return np.array([np.interp(0.5, cdf, edges, np.nan, np.nan) for cdf in below.T])


def add_band(ax: Axes, profiles: Sequence[Profile], x: Scale | None, y: Scale) -> Entries:
    """For a root's density, the probabilities of levels, or a median. The first is the fit."""
    if x is None:
        curves = np.array([heights(profile, y) for profile in profiles])
        _band(ax, curves[0, 0], curves[:, 1], style.MODEL, y.coarse, (0, np.inf))
        ax.set_ylim(0, 1.05 * ax.dataLim.y1)
        return [(Patch(color=style.MODEL, alpha=_OPACITY, linewidth=0), _KEY)]
    grid, entries = x.grid(GRID), Entries()
    if y.levels:
        tables = np.array([profile.probabilities(y.levels) for profile in profiles])
        tables[..., ~profiles[0].weights.any(axis=1)] = np.nan
        for level, colour, shift in likeliest(tables[0], x):
            _band(ax, grid + shift, tables[:, level], colour, x.labelled, (0, 1))
    else:
        curves = np.array([_medians(profile, y) for profile in profiles])
        _band(ax, grid, curves, style.INK, x.coarse, (-np.inf, np.inf))
        ax.plot(grid, curves[0], "_" if x.coarse else "-", color=style.INK, lw=1, ms=14, zorder=5)
        entries.append((Line2D([], [], color=style.INK, linewidth=1), "median"))
    return [*entries, (Patch(color=style.INK, alpha=_OPACITY, linewidth=0), _KEY)]

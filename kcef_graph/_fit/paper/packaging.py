"""Turning a score-matching solution into a law that can be normalised and sampled."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._laws.component import Bounds, Component
from kcef_graph._laws.cubature import Cubature, Proposal
from kcef_graph._laws.expansion import Expansion
from kcef_graph._laws.features import Features
from kcef_graph._laws.learned import Mixture
from kcef_graph._laws.regression import Location, Regression
from kcef_graph._laws.vector import Vector
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.warps import Warp

_MAX_CELLS = 2048
_IMPORTANCE_POINTS = 20_000


def scalar_law(
    expansion: Expansion, base: BaseDensity, units: Warp, bounds: Bounds, per_bandwidth: int = 10
) -> Mixture:
    """Interpolate T on a spline, after which no evaluation in y touches the training rows."""
    shapes, (count, columns) = expansion.shapes, expansion.centres.shape
    distances = np.arange(4.0, 41.0)
    faded = np.abs(shapes.kernel.profile(distances**2, 2)) * distances**2 < 1e-8
    reach = float(shapes.bandwidths[0] * distances[np.argmax(faded) if faded.any() else -1])
    start, stop = float(shapes.centres.min()) - reach, float(shapes.centres.max()) + reach
    cells = int(
        np.clip((stop - start) / min(shapes.bandwidths[0], 2) * per_bandwidth, 16, _MAX_CELLS)
    )
    axis = Axis(base, Warp.affine(), start, (stop - start) / cells, cells)
    table = axis.interpolate(expansion.table(axis.peaks[:, None]))

    scales, padding = np.r_[1 / expansion.bandwidths, 0, 0, 0], np.zeros(columns + 3)
    centres = np.pad(expansion.centres, [(0, 0), (0, 3)]) * scales
    tilt = np.pad(table, [(0, columns + 4), (0, 0)])
    if not columns:
        centres, tilt = centres[:0], tilt[count:]
        tilt[0] = table.sum(axis=0)
    features = Features(expansion.kernel, scales, centres, padding, padding, c.LINEAR_LIMIT)
    component = Component(
        0, features, False, 0.0, np.zeros(len(tilt)), axis, tilt, c.LOG_SCALE_RANGE, c.REACH
    )
    location = Location(0.0, np.zeros(columns), (), 1.0, c.LEAST_COUNT)
    view = Regression(
        units.columns(slice(-1)), units.columns(-1), np.zeros((2, columns)), location, c.FARTHEST
    )
    return Mixture((view,), (component,), np.ones(1), bounds)


def vector_law(
    expansion: Expansion, base: BaseDensity, units: Warp, rows: Array, rng: np.random.Generator
) -> Vector:
    """Attach a rule for the normaliser: a grid in the plane, and importance points above it."""
    d = expansion.shapes.centres.shape[1]
    x, y = rows[:200, :-d], rows[:, -d:]
    width = (4 / (d + 2) / min(len(y), 500)) ** (1 / (d + 4))
    root = np.linalg.cholesky(np.cov(y.T) + 1e-3 * np.eye(d)) * width
    proposal = Proposal(y[:500].copy(), root)
    warps = units.columns(slice(-d)), units.columns(slice(-d, None))
    if d > 2:
        cubature = Cubature.importance(proposal, _IMPORTANCE_POINTS, rng)
        return Vector(*warps, base, expansion, cubature, proposal)
    tails = np.abs(base.ppf(np.array([1e-8, 1 - 1e-8]))).max()
    reach = max(tails, np.abs(y).max() + 4 * expansion.shapes.bandwidths.max())
    for side in (64, 96, 144, 216, 324):
        law = Vector(*warps, base, expansion, Cubature.grid(side, reach), proposal)
        # A quarter is twice as coarse as the whole rule, whose error is about its own to the 4th.
        if max(error.max() for _, (_, error, _) in law.integrals(x)) < 5e-3:
            break
    return law

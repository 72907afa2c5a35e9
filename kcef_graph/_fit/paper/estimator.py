"""One KCEF on a fixed base, as in the paper."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._fit.concealing import centres_near
from kcef_graph._fit.options import KCEF, Bandwidth, has_fixed_base
from kcef_graph._fit.paper.exact import check_memory, solve_exact
from kcef_graph._fit.paper.low_rank import solve_low_rank
from kcef_graph._fit.paper.packaging import scalar_law, vector_law
from kcef_graph._fit.paper.search import search
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.scaling import plain_units
from kcef_graph._fit.score import Family
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import Mixture
from kcef_graph._laws.vector import Vector
from kcef_graph._numerics.bases import NormalBase
from kcef_graph._numerics.kernels import GaussianKernel
from kcef_graph._numerics.warps import Warp

_EXACT_UNKNOWNS = 3000


def _bandwidths(name: str, given: Bandwidth, owners: Array, guess: Array) -> Array:
    if given is None:
        return guess
    widths, count = np.atleast_1d(np.asarray(given, dtype=float)), max(owners, default=-1) + 1
    if len(widths) not in (1, count) and count:
        raise DataError(
            f"{name} has {len(widths)} values; give one, or one for each of {count} columns."
        )
    return np.asarray(widths[owners % len(widths)])


def _in_units(units: Warp, sample: Sample) -> Sample:
    return sample.having(units(sample.values))


@dataclass(frozen=True, eq=False)
class PaperSettings(Settings):
    family: Family
    regularization: float
    exact: bool
    seed: int


@dataclass(frozen=True, eq=False)
class PaperEstimator:
    """It works in the coordinates of `units`, an affine warp of the parents and the response."""

    design: Design
    options: KCEF
    bounds: Bounds
    units: Warp

    def _family(self, values: Array) -> Family:
        """The user's choices, with a first guess at the bandwidths that are left open."""
        options, p, spread = self.options, self.design.width, plain_units(values).width
        d, x_guess = values.shape[1] - p, spread[:p] * np.sqrt(self.design.parents)
        return Family(
            options.x_kernel or GaussianKernel(),
            _bandwidths("x_bandwidth", options.x_bandwidth, self.design.column, x_guess),
            options.y_kernel or GaussianKernel(),
            _bandwidths("y_bandwidth", options.y_bandwidth, np.arange(d), spread[p:] * np.sqrt(d)),
            options.base or NormalBase(2.0),
        )

    def tune(self, rows: Rows, rng: np.random.Generator) -> PaperSettings:
        options, sample = self.options, _in_units(self.units, rows.split(_EXACT_UNKNOWNS)[0])
        d = sample.values.shape[1] - self.design.width
        small = rows.count * d <= _EXACT_UNKNOWNS and options.rank is None
        small = small and has_fixed_base(options)  # the exact solution holds every row
        exact = options.solver == "exact" or (options.solver == "auto" and small)
        if exact:
            check_memory(rows.count, d)
        if options.tuning == "likelihood" and d > 1:
            raise DataError("A vector-valued node is tuned by score. Use tuning='auto' or 'score'.")
        guess = self._family(sample.values)
        family, penalty, gain = search(options, self.design, guess, sample, rows.count)
        widths = ", ".join(f"{width:.3g}" for width in family.y_bandwidths)
        text = f"{'exact' if exact else 'low rank'} (score, λ={penalty:.2g}, y bandwidth {widths})"
        seed = int(rng.integers(2**63))
        return PaperSettings(gain, text, 1 / family.x_bandwidths, family, penalty, exact, seed)

    def fit(self, rows: Rows, settings: PaperSettings) -> Mixture | Vector:
        rows, family = rows.map(partial(_in_units, self.units)), settings.family
        penalty, rng = settings.regularization, np.random.default_rng(settings.seed)
        sample = rows.split(rows.count if settings.exact else _EXACT_UNKNOWNS)[0]
        points = sample.values
        if not has_fixed_base(self.options):
            everyone, metric = np.arange(len(sample)), np.eye(points.shape[1])
            points = centres_near(points, everyone, sample.group, metric, rng)
        if settings.exact:
            x, y = np.hsplit(sample.values, [self.design.width])
            (expansion,) = solve_exact(family, x, y, np.array([penalty]), sample.weight)
        else:
            expansion = solve_low_rank(family, rows, points, penalty, self.options.rank, rng)
        if len(family.y_bandwidths) == 1:
            return scalar_law(expansion, family.base, self.units, self.bounds)
        return vector_law(expansion, family.base, self.units, points, rng)

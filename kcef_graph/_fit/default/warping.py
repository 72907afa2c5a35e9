"""Whether a node is fitted to its columns as they are, with their skew straightened, or both."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import location_parameters, sketch_location
from kcef_graph._fit.default.location import Located, LocationSettings, robust_spread
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import fence, keeping_spread, squeezes_a_mode, straighten_all
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._numerics.warps import Warp

_NOISE = StudentBase(c.PLAIN_DEGREES)


def _noise_likelihood(warp: Warp, y: Array, predicted: Array) -> float:
    """Per row, if the errors have one spread after the warp."""
    warped, slopes = warp.with_slope(y)
    errors = warped - warp(predicted)
    spread = robust_spread(errors)
    return float(np.mean(_NOISE.logpdf(errors / spread) + np.log(slopes / spread)))


def _line_gain(warp: Warp, x: Array, y: Array) -> float:
    """The nats a row by which a line explains the warped response."""
    warped, design = warp(y), np.column_stack([np.ones(len(x)), x])
    errors = warped - design @ np.linalg.lstsq(design, warped)[0]
    return float(np.log(warped.std() / max(errors.std(), 1e-9)))


def _straightened(sample: Sample, magnified: bool) -> Warp:
    """The response's warp stays whole only where the parents, and not the noise, make its tail."""
    warp = straighten_all(sample.values)
    if (whole := warp.columns(-1)).straight or magnified:
        return warp.with_last(Warp.affine())
    modest, some = keeping_spread(whole, sample.y), sample[: c.WARP_ROWS]
    if modest is whole or len(some) < c.WHOLE_WARP_ROWS * (sample.values.shape[1] + 10):
        return warp.with_last(modest)
    x = warp(some.values)[:, :-1].clip(-10, 10)
    return warp.with_last(whole if _line_gain(whole, x, some.y) > c.WHOLE_WARP_GAIN else modest)


class Candidate(NamedTuple):
    """A warp, and the rough parameters of its process if there are parents.

    Attributes:
        behind: Whether its sketch was clearly the worse.
    """

    line: LocationSettings
    sketch: Array | None
    behind: bool = False

    def evens_noise(self, sample: Sample, rival: Located) -> bool:
        """Whether this warp better suits the errors that a fit under the other has left.

        A sketch takes what it cannot yet explain for noise, and so may favour the wrong one.
        """
        theirs = rival.regression.y_warp
        predicted = theirs.inverse(rival.location)
        own, other = (
            _noise_likelihood(warp, sample.y, predicted)
            for warp in (self.line.warp.columns(-1), theirs)
        )
        return own > other


def candidates(
    sample: Sample, design: Design, straighten: bool, magnified: bool, rng: np.random.Generator
) -> list[Candidate]:
    """Any that is behind comes last. A response that is `magnified` has had its warp."""
    small = len(sample) <= c.BOTH_WARPS_ROWS or sample.x.size <= c.BOTH_WARPS_CELLS
    warps = [Warp.stack([Warp.affine()] * (design.width + 1))]
    curved = straighten and not (warp := _straightened(sample, magnified)).straight
    if curved and (small or not squeezes_a_mode(warp.columns(-1), sample.y)):
        warps.append(warp)
    lines = [LocationSettings(w, fence(w(sample.values)), int(rng.integers(2**63))) for w in warps]
    if not design.width:
        return [Candidate(line, None) for line in lines]
    shared = sample[reduce(np.intersect1d, (line.inliers(line.warped(sample)) for line in lines))]
    parameters, sketches, fits, start = location_parameters(design, sample), {}, {}, None
    # Each sketch starts from the last, so the first has another turn before they are compared.
    for line in [*lines, *lines[: len(lines) > 1 and not small]]:
        values, slopes = line.warp.with_slope(shared.values)
        start, likelihood = sketch_location(parameters, shared.having(values), start)
        sketches[line], fits[line] = start, likelihood + np.log(slopes[: c.SKETCH_ROWS, -1]).mean()
    least = -np.inf if small else max(fits.values()) - c.CLOSE_SKETCHES
    found = [Candidate(line, sketches[line], bool(fits[line] < least)) for line in lines]
    return sorted(found, key=lambda candidate: candidate.behind)

"""One scalar KCEF: a warped, shifted, scaled and bounded spline density."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.features import Features
from kcef_graph._numerics.axis import Axis

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Component:
    """The law of y when u = stretch((warp(y) - location) / scale) has a tilted base's density.

    Attributes:
        regression: The index of its regression in the mixture, which has the warp and location.
        centred: Whether the base is centred on the regression's location, or stays at 0.
        widening: The deviation added per unit of distance from the training rows' box.
        log_scale: Coefficients of the features.
        tilt: Coefficients of the features, for each B-spline of the axis.
        reach: By how many scales the location may lie beyond a bound.
    """

    regression: int
    features: Features
    centred: bool
    widening: float
    log_scale: Array
    axis: Axis
    tilt: Array
    log_scale_range: tuple[float, float]
    reach: float

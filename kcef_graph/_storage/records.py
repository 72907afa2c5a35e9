"""The schema of the current format: each record's tag, and the names and types of its fields.

The names are the file's own. They meet a class's fields by position, so renaming a class or a
field changes no file. docs/model-files.md says how to change the schema itself.
"""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

from kcef_graph._data.clock import Clock
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.lags import Lag
from kcef_graph._data.observation import Observation
from kcef_graph._data.roles import Roles, Unsaved
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.options import KCEF
from kcef_graph._laws.anchored import Anchored, Line
from kcef_graph._laws.component import Component
from kcef_graph._laws.counted import Counted
from kcef_graph._laws.cubature import Cubature, Proposal
from kcef_graph._laws.expansion import Expansion, Shapes
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._laws.features import Features
from kcef_graph._laws.forest import Blend, Correction, Forest, Poll
from kcef_graph._laws.functions import Bands, Bounded, Lookup, Product, Sum
from kcef_graph._laws.layers import Layers
from kcef_graph._laws.learned import Inflated, Mixture, Multinomial, Rounded
from kcef_graph._laws.network import Network
from kcef_graph._laws.parametric import Family
from kcef_graph._laws.point_mass import Exact, PointMass
from kcef_graph._laws.regression import KernelSum, Location, Regression, Term
from kcef_graph._laws.rules import Breakable, Tabled
from kcef_graph._laws.stated import Absent, Shares
from kcef_graph._laws.transformed import Transformed
from kcef_graph._laws.vector import Vector
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import NormalBase, StudentBase
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, RationalKernel
from kcef_graph._numerics.links import Link
from kcef_graph._numerics.transformation import Transformation
from kcef_graph._numerics.warps import Warp
from kcef_graph._series.process import Process
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.signals import Elapsed, Mean, Moment, Number, Position, Wave
from kcef_graph._series.timeline import Timeline
from kcef_graph._series.trend import Filter, Movement, Remainder, Spread, Surprise, Trend
from kcef_graph._storage.contents import Contents, SeriesContents

VERSION = 3


class Record:
    """The class that a record is read into, and the type of each field in the class's order."""

    def __init__(self, target: type, /, **fields: Any) -> None:
        self.target, self.fields = target, fields


_ARRAY = np.ndarray
_NUMBERS = Real | np.ndarray
_BOUND = Real | None
_KERNEL = GaussianKernel | CauchyKernel | RationalKernel
_BASE = NormalBase | StudentBase
_LAW = Mixture | Rounded | Inflated | Multinomial | Vector | PointMass | Exact | Tabled
_PLACED = Shares | Family | Absent | Breakable
_BANDWIDTH: Any = Real | tuple | None
_SWITCH = Real | np.bool_

RECORDS = {
    # The table and the graph
    "model": Record(
        Contents, columns=Schema, graph=Dag, nodes=tuple, ranges=_ARRAY, roles=Roles | None
    ),
    "roles": Record(
        Roles,
        weights=Hashable,
        counts=Hashable,
        groups=Hashable,
        encoding=str | None,
        groups_found=bool,
    ),
    "unsaved": Record(Unsaved),
    "graph": Record(Dag, nodes=tuple, parents=tuple, columns=tuple),
    "columns": Record(Schema, columns=tuple),
    "column": Record(
        Column,
        name=Hashable,
        kind=Continuous | Integer | Categorical,
        dtype=str,
        levels=tuple,
        ordered=bool,
        categories=tuple,
        category_dtype=str,
        intervals=tuple,
        declared=bool,
        missing=tuple,
        knots=tuple | None,
        clock=Clock | None,
        lenient=bool,
        observation=Observation | None,
    ),
    "observation": Record(
        Observation,
        events=Hashable,
        event_codes=tuple,
        entry=Hashable,
        exposure=Hashable,
        has_ranges=bool,
        seen_from=_BOUND,
        seen_to=_BOUND,
        shows_bound=bool,
    ),
    "clock": Record(
        Clock,
        form=str,
        zone=str,
        pattern=str,
        wall=bool,
        months=bool,
        origin=int,
        step=int,
        first_year=int,
    ),
    "continuous": Record(Continuous, lower=_BOUND, upper=_BOUND, atoms=tuple),
    "integer": Record(Integer, lower=_BOUND, upper=_BOUND),
    "categorical": Record(Categorical),
    "node": Record(
        Factor,
        name=Hashable,
        columns=Schema,
        parents=Schema,
        ranges=_ARRAY,
        law=_LAW | _PLACED | Transformed | Counted | Anchored,
        report=Report,
        estimator=KCEF | None,
        stated=bool,
    ),
    "estimator": Record(
        KCEF,
        objective=str,
        warp=_SWITCH,
        forest=_SWITCH,
        noise=_BOUND,
        base=_BASE | None,
        x_kernel=_KERNEL | None,
        y_kernel=_KERNEL | None,
        x_bandwidth=_BANDWIDTH,
        y_bandwidth=_BANDWIDTH,
        regularization=_BOUND,
        solver=str,
        rank=_BOUND,
        tuning=str,
        standardize=_SWITCH,
    ),
    "report": Record(
        Report, rows=int, incomplete=int, gain=Real, settings=str, bandwidths=tuple, completed=int
    ),
    # Series
    "series": Record(SeriesContents, process=Process, roles=Roles),
    "process": Record(
        Process,
        columns=Schema,
        ranges=_ARRAY,
        timeline=Timeline,
        groups=Hashable,
        depths=tuple,
        stages=tuple,
        allowances=tuple,
    ),
    "stage": Record(Network, columns=Schema, graph=Dag, nodes=tuple, ranges=_ARRAY),
    "timeline": Record(
        Timeline, column=Column, unit=str, day=int, step=Real, is_regular=bool, start=Real
    ),
    "allowance": Record(Allowance, column=Hashable, named=tuple, histories=tuple, lagged=tuple),
    "lag": Record(Lag, column=Hashable, steps=int),
    "mean": Record(Mean, column=Hashable, half_life=Real, level=Hashable),
    "moment": Record(Moment, time=Hashable),
    "elapsed": Record(Elapsed, time=Hashable),
    "position": Record(Position, time=Hashable),
    "wave": Record(Wave, time=Hashable, step=Real, period=Real, is_sine=bool),
    "trend": Record(Trend, number=Number, filters=tuple, shares=tuple),
    "surprise": Record(Surprise, trend=Trend),
    "spread": Record(Spread, trend=Trend, half_life=Real, typical=Real, prior_rows=Real),
    "filter": Record(
        Filter, remainder=Remainder, lags=tuple, half_lives=tuple, intercept=Real, slopes=tuple
    ),
    "remainder": Record(Remainder, movement=Movement, period=int, half_life=Real),
    "movement": Record(Movement, number=Number, is_change=bool, centre=Real),
    "number": Record(Number, column=Hashable, link=Link, level=Hashable),
    "link": Record(Link, power=Real, floor=Real),
    "anchored": Record(Anchored, latent=_LAW, box=_ARRAY, line=Line | None),
    "line": Record(
        Line,
        link=Link,
        intercept=Real,
        slopes=_ARRAY,
        links=tuple,
        spread=int | None,
        bounds=tuple,
        is_whole=bool,
    ),
    # Laws
    "point_mass": Record(PointMass, value=_ARRAY),
    "rounded": Record(Rounded, latent=Mixture, edges=_ARRAY, cuts=_ARRAY),
    "inflated": Record(Inflated, atoms=_ARRAY, gate=Multinomial, body=Mixture | Rounded),
    "multinomial": Record(
        Multinomial,
        x_warp=Warp,
        features=Features,
        logits=_ARRAY,
        farthest=Real,
        poll=Poll | None,
        layers=Layers | None,
    ),
    "mixture": Record(Mixture, regressions=tuple, components=tuple, weights=_ARRAY, bounds=tuple),
    "vector": Record(
        Vector,
        x_warp=Warp,
        y_warp=Warp,
        base=_BASE,
        expansion=Expansion,
        cubature=Cubature,
        proposal=Proposal,
    ),
    "transformed": Record(
        Transformed, latent=Mixture, transformation=Transformation, bounds=tuple, is_whole=bool
    ),
    "counted": Record(
        Counted, x_warp=Warp, features=Features, log_rate=_ARRAY, dispersion=Real, power=Real
    ),
    "shares": Record(Shares, probabilities=_ARRAY),
    "family": Record(Family, name=str, arguments=tuple, keywords=tuple),
    "absent": Record(Absent),
    "breakable": Record(
        Breakable, kept=Exact | Tabled, exception=Mixture | Rounded | Shares, rate=Real
    ),
    "exact": Record(
        Exact, function=Bounded | Bands | Lookup, step=Real, absolute=Real, relative=Real
    ),
    "tabled": Record(
        Tabled, exact=Exact, learned=Mixture | Rounded | Inflated | Multinomial, inputs=tuple
    ),
    # Exact functions
    "sum": Record(Sum, operands=tuple, coefficients=_ARRAY, constant=Real),
    "product": Record(Product, operands=tuple, powers=_ARRAY, factor=Real),
    "bounded": Record(
        Bounded, formula=Sum | Product, shift=Real, lower=Real, upper=Real, undefined=Real
    ),
    "bands": Record(Bands, number=Sum, cuts=_ARRAY, values=_ARRAY),
    "lookup": Record(Lookup, parent=int, keys=_ARRAY, values=_ARRAY),
    # The parts of fitted laws
    "component": Record(
        Component,
        regression=int,
        features=Features,
        centred=bool,
        widening=Real,
        log_scale=_ARRAY,
        axis=Axis,
        tilt=_ARRAY,
        log_scale_range=tuple,
        reach=Real,
    ),
    "regression": Record(
        Regression,
        x_warp=Warp,
        y_warp=Warp,
        box=_ARRAY,
        location=Location,
        farthest=Real,
        correction=Correction | None,
        layers=Layers | None,
    ),
    "location": Record(
        Location, intercept=Real, slope=_ARRAY, sums=tuple, noise=Real, least_count=Real
    ),
    "correction": Record(Correction, forest=Forest, blend=Blend),
    "blend": Record(Blend, of_residuals=bool, robust=bool, share=Real, floor=Real),
    "layers": Record(Layers, box=_ARRAY, hidden=tuple, output=_ARRAY),
    "poll": Record(Poll, forest=Forest, floor=Real | None),
    "forest": Record(
        Forest, **dict.fromkeys(["axes", "roots", "columns", "cuts", "values", "ramps"], _ARRAY)
    ),
    "kernel_sum": Record(KernelSum, term=Term, centres=_ARRAY, weights=_ARRAY),
    "term": Record(Term, kernel=_KERNEL, metric=_ARRAY, amplitude=Real),
    "features": Record(
        Features,
        kernel=_KERNEL,
        inverse_bandwidths=_ARRAY,
        centres=_ARRAY,
        shift=_ARRAY,
        gain=_ARRAY,
        limit=Real,
    ),
    "axis": Record(Axis, base=_BASE, stretch=Warp, start=Real, width=Real, cells=int),
    "warp": Record(
        Warp, **dict.fromkeys(["centre", "width", "lower", "upper", "shift", "scale"], _NUMBERS)
    ),
    "transformation": Record(Transformation, warp=Warp, knots=_ARRAY, slopes=_ARRAY, start=Real),
    "expansion": Record(
        Expansion,
        kernel=_KERNEL,
        bandwidths=_ARRAY,
        centres=_ARRAY,
        mixing=_ARRAY | None,
        shapes=Shapes,
    ),
    "shapes": Record(
        Shapes,
        kernel=_KERNEL,
        bandwidths=_ARRAY,
        centres=_ARRAY,
        value=Real,
        slopes=_ARRAY,
        curvature=Real,
    ),
    "cubature": Record(Cubature, points=_ARRAY, log_weights=_ARRAY),
    "proposal": Record(Proposal, centres=_ARRAY, root=_ARRAY),
    "gaussian_kernel": Record(GaussianKernel),
    "cauchy_kernel": Record(CauchyKernel),
    "rational_kernel": Record(RationalKernel, width=Real, squarings=int),
    "normal_base": Record(NormalBase, scale=Real),
    "student_base": Record(StudentBase, df=Real),
}

"""The four forms of a learned scalar law. They are data: the compiled core does their work."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.compiled import Compiled
from kcef_graph._laws.component import UNBOUNDED, Bounds, Component
from kcef_graph._laws.features import Features
from kcef_graph._laws.forest import Poll
from kcef_graph._laws.layers import Layers
from kcef_graph._laws.packing import Anatomy, packed
from kcef_graph._laws.protocol import Batch, ConditionalLaw, Support
from kcef_graph._laws.regression import Location, Regression
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import BaseDensity, NormalBase
from kcef_graph._numerics.warps import Warp


def plain_numbers(count: int) -> Schema:
    """Parents that are their own design columns."""
    return Schema(tuple(Column(k, Continuous(), "float64") for k in range(count)))


class Learned(ConditionalLaw):
    """By itself it reads a design matrix, and packs itself each time. A `Factor` does so once."""

    @property
    @abstractmethod
    def anatomy(self) -> Anatomy: ...

    def reading(self, parents: Schema, leak: float) -> Compiled:
        _, atoms, body, edges, _ = anatomy = self.anatomy
        is_whole = edges is not None
        ends = np.add(body.bounds, [is_whole / 2, -is_whole / 2]) if body else atoms
        ends = np.r_[ends, atoms]
        support = Support(float(ends.min()), float(ends.max()), is_whole or not body, atoms)
        weights = body.weights if body else np.ones(1)
        bases = tuple(part.axis.base for part in body.components) if body else ()
        numeric = np.flatnonzero([bool(c.knots) or not c.levels for c in parents.columns]) + 0.0
        array = packed(anatomy, parents, leak)
        return Compiled(array, len(parents.columns), numeric, support, weights, bases)

    def given(self, codes: Array) -> Batch:
        return self.reading(plain_numbers(codes.shape[1]), 0.0).given(codes)


@dataclass(frozen=True, eq=False)
class Mixture(Learned):
    """The law of a continuous node: a weighted average of KCEFs."""

    regressions: tuple[Regression, ...]
    components: tuple[Component, ...]
    weights: Array
    bounds: Bounds

    @property
    def anatomy(self) -> Anatomy:
        return Anatomy(body=self)


def _no_knots() -> Array:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Rounded(Learned):
    """The law of an integer: P(k) is the mass of `latent` between the cuts of k - ½ and k + ½.

    Each of the `edges` is moved to its one of the `cuts`, and others in line with their neighbours.
    """

    latent: Mixture
    edges: Array = field(default_factory=_no_knots)
    cuts: Array = field(default_factory=_no_knots)

    @property
    def anatomy(self) -> Anatomy:
        return Anatomy(body=self.latent, edges=self.edges, cuts=self.cuts)


@dataclass(frozen=True, eq=False)
class Multinomial(Learned):
    """p(level | x) ∝ exp(features(warp(x)) @ logits), where a `poll` and `layers` add inputs."""

    x_warp: Warp
    features: Features
    logits: Array
    farthest: float
    poll: Poll | None = None
    layers: Layers | None = None

    @property
    def anatomy(self) -> Anatomy:
        return Anatomy(self, np.arange(self.logits.shape[1], dtype=float))


@dataclass(frozen=True, eq=False)
class Inflated(Learned):
    """`gate` picks one of the sorted `atoms` or, as its last level, a draw from `body`.

    The body must have no mass of its own at an atom.
    """

    atoms: Array
    gate: Multinomial
    body: Mixture | Rounded

    @property
    def anatomy(self) -> Anatomy:
        return self.body.anatomy._replace(gate=self.gate, atoms=self.atoms)


def shifted_base(axis: Axis, slope: Array, scale: float, bounds: Bounds = UNBOUNDED) -> Mixture:
    """The law of x·slope + scale·z within bounds, where z follows the axis's base."""
    columns = len(slope)
    box = np.outer([-np.inf, np.inf], np.ones(columns))
    units = Warp.affine(0.0, scale)
    regression = Regression(units, units, box, Location(0.0, slope, (), 1.0, 1.0), np.inf)
    size = 1 + columns + 3
    component = Component(
        regression=0,
        features=Features.constant(columns + 3),
        centred=True,
        widening=0.0,
        log_scale=np.zeros(size),
        axis=axis,
        tilt=np.zeros((size, axis.cells - 3)),
        log_scale_range=(0.0, 0.0),
        reach=3.0,
    )
    return Mixture((regression,), (component,), np.ones(1), bounds)


def plain_axis(base: BaseDensity) -> Axis:
    """Cells that are fine enough for an untilted base."""
    return Axis(base, Warp(0.0, 3.0, -1e30, 1e30), -1.5, 3 / 64, 64)


@cache
def standard_normal() -> Compiled:
    return shifted_base(plain_axis(NormalBase(1.0)), np.zeros(0), 1.0).reading(Schema(()), 0.0)

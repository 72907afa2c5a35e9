"""Smooth increasing maps that straighten skewed columns."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core import layout


@dataclass(frozen=True, eq=False)
class Warp:
    """v = (asinh((y - centre) / width) - shift) / scale on [lower, upper], and straight outside.

    The straight ends keep a Student tail in v a Student tail in y, so moments stay finite. Fields
    are numbers, or arrays that warp each column of a matrix.
    """

    centre: Any
    width: Any
    lower: Any
    upper: Any
    shift: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def affine(cls, centre: Any = 0.0, width: Any = 1.0) -> "Warp":
        """(y - centre) / width."""
        return cls(centre, width, centre, centre)

    @classmethod
    def stack(cls, warps: "list[Warp]") -> "Warp":
        """One warp for a matrix, from one for each of its columns."""
        rows = [(w.centre, w.width, w.lower, w.upper, w.shift, w.scale) for w in warps]
        return cls(*np.array(rows, dtype=float).reshape(-1, 6).T.copy())

    def table(self, columns: int) -> Array:
        """A row of its six numbers for each of so many columns."""
        fields = (self.centre, self.width, self.lower, self.upper, self.shift, self.scale)
        return np.column_stack([np.broadcast_to(field, columns) for field in fields])

    def layout(self) -> "layout.Warp":
        """The warp of one column, for the compiled core."""
        return layout.Warp(
            centre=self.centre,
            width=self.width,
            lower=self.lower,
            upper=self.upper,
            shift=self.shift,
            scale=self.scale,
            lower_angle=math.asinh((self.lower - self.centre) / self.width),
            upper_angle=math.asinh((self.upper - self.centre) / self.width),
            is_straight=self.lower == self.centre == self.upper,
        )

    def at_bounds(self, bounds: tuple[float, float]) -> Array:
        """Both ends after the warp. An infinite one stays so."""
        return np.array([end if math.isinf(end) else self(np.array(end)) for end in bounds])

    def columns(self, which: Any) -> "Warp":
        """The warp of some of the columns."""
        fields = (self.centre, self.width, self.lower, self.upper, self.shift, self.scale)
        return Warp(*(field[which].copy() for field in np.broadcast_arrays(*fields)))

    def with_last(self, last: "Warp") -> "Warp":
        """This warp of a matrix, with another for its last column."""
        return Warp.stack([*map(self.columns, range(len(self.centre) - 1)), last])

    def after(self, first: "Warp") -> "Warp":
        """The map y -> self(first(y)), for `first` made by `affine` or for a straight `self`."""
        if not first.straight:
            origin = self.centre + self.width * self.shift
            scale = first.scale * self.width * self.scale
            return replace(first, shift=first.shift + first.scale * origin, scale=scale)
        centre, lower, upper = (
            first.centre + first.width * v for v in (self.centre, self.lower, self.upper)
        )
        return replace(
            self, centre=centre, width=self.width * first.width, lower=lower, upper=upper
        )

    @cached_property
    def straight(self) -> bool:
        return bool(np.all(self.lower == self.centre) and np.all(self.upper == self.centre))

    def __call__(self, y: Array) -> Array:
        return self.with_slope(y)[0]

    def with_slope(self, y: Array) -> tuple[Array, Array]:
        """v and dv/dy."""
        if self.straight:
            slope = 1 / (self.width * self.scale)
            v = (y - self.centre) * slope - self.shift / self.scale
            return v, np.full(v.shape, slope)
        inner = np.asarray(y).clip(self.lower, self.upper)
        ratio = (inner - self.centre) / self.width
        root = np.sqrt(1 + ratio * ratio)
        slope = 1 / (self.width * self.scale) / root
        # This is asinh, at under half of the library function's cost.
        v = np.copysign(np.log(np.abs(ratio) + root), ratio)
        v -= self.shift
        v /= self.scale
        v += (y - inner) * slope
        return v, slope

    def log_slope_gradient(self, y: Array) -> Array:
        """d log(dv/dy) / dy."""
        inner = np.minimum(np.maximum(y, self.lower), self.upper)
        ratio = (inner - self.centre) / self.width
        return np.where(inner == y, ratio / (-1 - ratio * ratio) / self.width, 0.0)

    def inverse(self, v: Array) -> Array:
        """The y that maps to v."""
        angle = v * self.scale + self.shift
        if self.straight:
            return np.asarray(self.centre + self.width * angle)
        inner = np.minimum(np.maximum(angle, self._angles[0]), self._angles[1])
        rising = 0.5 * np.exp(inner)
        falling = 0.25 / rising
        ratio = rising - falling + (angle - inner) * (rising + falling)
        return np.asarray(self.centre + self.width * ratio)

    @cached_property
    def _angles(self) -> list[Array]:
        return [np.arcsinh((end - self.centre) / self.width) for end in (self.lower, self.upper)]

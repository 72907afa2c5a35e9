"""A distribution of scipy.stats, of its older or its newer kind, as a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy  # loads scipy.stats on first use, which spares a fit its import
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Stratum
from kcef_graph._numerics.differences import central_difference

_NEWER_NAMES = {"ppf": "icdf", "sf": "ccdf", "var": "variance"}
_EDGE = 2.0**-53
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Parametric:
    """One set of names for both of scipy's kinds."""

    source: Any

    @classmethod
    def of(cls, value: object) -> "Parametric | None":
        """None for anything but a distribution of one number."""
        families = scipy.stats.rv_continuous | scipy.stats.rv_discrete
        if isinstance(value, families):
            return None if value.numargs else cls(value())
        frozen = isinstance(getattr(value, "dist", None), families)
        return cls(value) if frozen or hasattr(type(value), "icdf") else None

    @cached_property
    def discrete(self) -> bool:
        # scipy does not export the newer kind's base classes.
        bases = {base.__name__ for base in type(self.source).__mro__}
        return bool(bases & {"rv_discrete_frozen", "DiscreteDistribution"})

    @cached_property
    def support(self) -> Array:
        """The two ends along the first axis. They are NaN where the parameters are invalid."""
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_arrays(*self.source.support()), dtype=float)

    def __call__(self, method: str, *arguments: Array) -> Array:
        if method == "logpdf" and self.discrete:
            method = "logpmf"
        elif not hasattr(self.source, "ppf"):
            method = _NEWER_NAMES.get(method, method)
        with np.errstate(all="ignore"):
            return np.asarray(getattr(self.source, method)(*arguments), dtype=float)


@dataclass(frozen=True, eq=False)
class Family:
    """A root that follows one of scipy's named families, and so can be saved without code."""

    name: str
    arguments: tuple[float, ...]
    keywords: tuple[tuple[str, float], ...]

    takes_codes: ClassVar[bool] = True

    @classmethod
    def of(cls, distribution: Parametric) -> "Family | None":
        frozen = distribution.source
        family = getattr(frozen, "dist", None)
        known = getattr(scipy.stats, str(getattr(family, "name", None)), None)
        if family is None or type(known) is not type(family):
            return None
        if any(map(np.ndim, [*frozen.args, *frozen.kwds.values()])):
            return None
        keywords = tuple((key, float(value)) for key, value in frozen.kwds.items())
        return cls(frozen.dist.name, tuple(map(float, frozen.args)), keywords)

    def __str__(self) -> str:
        parts = [f"{value:g}" for value in self.arguments]
        parts += [f"{key}={value:g}" for key, value in self.keywords]
        return f"{self.name}({', '.join(parts)})"

    @cached_property
    def _distribution(self) -> Parametric:
        family = vars(scipy.stats).get(self.name)
        if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
            raise ValueError(f"scipy.stats has no family {self.name!r}")
        return Parametric(family(*self.arguments, **dict(self.keywords)))

    def given(self, codes: Array) -> "ParametricBatch":
        return ParametricBatch(self._distribution, len(codes), lambda rows: self._distribution)


class ParametricBatch:
    """scipy cannot select rows of a distribution, so `rebuild` makes the one of any rows anew."""

    def __init__(self, whole: Parametric, size: int, rebuild: Callable[[Array], Parametric]):
        self.size, self._whole, self._rebuild = size, whole, rebuild
        self._rows = np.arange(size)
        self._latest = self._rows, whole

    def _at(self, rows: Array) -> Parametric:
        if self._whole.support[0].size == 1 or np.array_equal(rows, self._rows):
            return self._whole
        if not np.array_equal(rows, (latest := self._latest)[0]):
            self._latest = latest = rows.copy(), self._rebuild(rows)
        return latest[1]

    def _apply(self, method: str, values: Array, rows: Array) -> Array:
        return np.array(self._at(rows)(method, values)) if len(rows) else np.empty(0)

    @cached_property
    def _ends(self) -> Array:
        return np.broadcast_to(self._whole.support.reshape(2, -1), (2, self.size))

    @cached_property
    def _widths(self) -> Array:
        lower, upper = (self._whole("ppf", np.array(q)) for q in (0.25, 0.75))
        return np.broadcast_to(upper - lower, self.size)

    def _floored(self, y: Array) -> Array:
        """The newer kind interpolates its cdf between whole numbers."""
        return np.floor(y) if self._whole.discrete else y

    def logpdf(self, y: Array, rows: Array) -> Array:
        logs = self._apply("logpdf", y, rows)
        return np.where(np.isinf(y) | (self._floored(y) != y), -np.inf, logs)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        """By central differences, since scipy has no derivatives."""
        if self._whole.discrete:
            return np.zeros(len(y))
        with np.errstate(all="ignore"):
            room = np.abs(y - self._ends[:, rows]).min(axis=0)
            span = np.minimum(self._widths[rows], np.where(room > 0, room, np.inf))
            steps = np.maximum(_STEP * span, 4 * np.spacing(np.abs(y)))
            return central_difference(lambda values: self.logpdf(values, rows), y, steps)

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._apply("cdf", self._floored(y), rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._apply("sf", self._floored(y), rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        return np.clip(self._apply("ppf", q, rows), *self._ends[:, rows])

    def is_atom(self, y: Array) -> Array:
        return np.full(len(y), self._whole.discrete)

    def moments(self) -> tuple[Array, Array]:
        return np.full(self.size, self._whole("mean")), np.full(self.size, self._whole("var"))

    def _decode(self, position: Array, rows: Array) -> Array:
        return self.ppf(special.ndtr(position[:, 0]).clip(_EDGE, 1 - _EDGE), rows)[:, None]

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        if self._whole.discrete or not self.size:
            return self._decode(rng.standard_normal((self.size, 1)), self._rows), []
        stratum = Stratum(self._rows, NormalScore(self.size), self._decode)
        return np.full((self.size, 1), np.nan), [stratum]


@dataclass(frozen=True)
class NormalScore:
    """The sampler's view of a continuous law, in the coordinate z = Φ⁻¹(F(y)).

    There every law is standard normal, whatever its bounds, poles, modes and tails.
    """

    size: int

    def log_density(self, position: Array) -> Array:
        return np.asarray(-0.5 * position[:, 0] ** 2)

    def gradient(self, position: Array) -> Array:
        return -position

    def contains(self, position: Array) -> Array:
        return np.asarray(np.isfinite(position[:, 0]))

    @property
    def spread(self) -> Array:
        return np.ones((self.size, 1))

    def take(self, rows: Array) -> "NormalScore":
        return NormalScore(len(rows))

    def propose(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal((self.size, 1))

    start = start_from_base = propose
    log_proposal = log_density

    def position_at(self, rank: Array) -> Array:
        return np.asarray(special.ndtri(rank)[:, None])

    def rank(self, position: Array) -> Array:
        return np.asarray(special.ndtr(position[:, 0]))

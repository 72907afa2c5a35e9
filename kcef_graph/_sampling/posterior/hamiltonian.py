"""Chains that follow leapfrog paths on the joint's gradient, with other moves in between.

Each transition is a jump to an independent proposal, which crosses modes; a turn of `Gibbs` for the
cells that have no gradient; and a leapfrog path for the others. A warm-up adapts the mass matrix,
the step and the length of the path, and then all three are frozen.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._numerics.hmc.adaptation import DualAveraging, jittered
from kcef_graph._numerics.hmc.integrator import leapfrog
from kcef_graph._numerics.hmc.transition import State, no_records, transition
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.posterior.gibbs import Gibbs
from kcef_graph._sampling.posterior.jumps import Jumps
from kcef_graph._sampling.posterior.search import Posterior

_DENSE_WIDTH = 50
"""The mass matrix is dense in at most so many cells, and diagonal in a row's own unknowns."""
_FIRST_GRADIENTS = 128
_UNCLIPPED_SHARE = 0.95
"""The longest gradients are shortened, so that a rare steep edge does not set the mass matrix."""
_MOST_FORCE_ERROR = 0.3
"""In units in which the posterior has a spread of 1, this is about the error of a path's energy."""
_SURROGATE_STEP = 0.25
"""Steps along a surrogate cost nothing, so they are short enough to add no error."""
_FIRST_STEP = 0.7
_MOST_STEPS = 48
_SHORT_WARMUP = (12,)
"""The transitions in each window, for chains that start from a good importance sample."""
_LONG_WARMUP = (10, 15, 15)
"""For other chains. The mass matrix is estimated again after every window but the last."""
_GOOD_START = 0.05
_JUMP_INTERVAL = 8
"""Jumps come only at every so many transitions if they fail, or if the posterior is normal."""


def smooth_slots(joint: Joint) -> Array:
    """Whether each slot of a single problem holds a number that leapfrog can move."""
    network = joint.network
    is_smooth = [
        isinstance(column.kind, Continuous)
        and not (column.kind.atoms or network.is_computed(k) or k in joint.evidence.among)
        for k, column in enumerate(network.schema.columns)
    ]
    return np.asarray(joint.has_value[0] & np.take(is_smooth, joint.columns[0]))


def suits(joint: Joint) -> bool:
    """Whether the joint has a density in its unknown cells, and a way to move each of them."""
    if joint.has_equation.any() or joint.network.policies:
        return False
    is_rough = joint.is_random[0] & ~smooth_slots(joint)
    return Gibbs.suits(joint) or not is_rough.any()


@dataclass(frozen=True, eq=False)
class _Unbounded:
    """Free coordinates for the smooth slots: a logit between two bounds, or a log from one."""

    lower: Array
    upper: Array

    @classmethod
    def of(cls, joint: Joint, smooth: Array) -> "_Unbounded":
        columns = joint.network.schema.columns
        bounds = np.reshape([columns[k].bounds for k in joint.columns[0, smooth]], (-1, 2))
        lower, upper = joint.limits[:, smooth]
        return cls(np.fmax(bounds[:, 0], lower), np.fmin(bounds[:, 1], upper))

    def free(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            above = np.where(
                self.lower > -np.inf, np.log(np.maximum(values - self.lower, 1e-300)), 0
            )
            below = np.where(
                self.upper < np.inf, np.log(np.maximum(self.upper - values, 1e-300)), 0
            )
        return np.where(np.isinf(self.lower) & np.isinf(self.upper), values, above - below)

    def values(self, free: Array) -> tuple[Array, Array, Array]:
        """The values, their slopes, and the derivatives of the slopes' logarithms."""
        has_lower, has_upper = self.lower > -np.inf, self.upper < np.inf
        cases = [has_lower & has_upper, has_lower, has_upper]
        with np.errstate(all="ignore"):
            share, rest = special.expit(free), special.expit(-free)
            rising, falling, span = np.exp(free), np.exp(-free), self.upper - self.lower
            ends = [self.lower + span * share, self.lower + rising, self.upper - falling]
            slopes = np.select(cases, [span * share * rest, rising, falling], 1.0)
        return (
            np.select(cases, ends, free),
            slopes,
            np.select(cases, [rest - share, 1.0, -1.0], 0.0),
        )


@dataclass(frozen=True, eq=False)
class _Metric:
    """A square root of the inverse mass matrix, as a dense corner and a diagonal."""

    corner: Array
    scales: Array

    @classmethod
    def of(cls, gradients: Array, dense_width: int) -> "_Metric":
        """The mass matrix is the mean of g gᵀ over these gradients (Titsias, 2023).

        For a normal law that is its precision. Unlike a covariance of positions, it is not widened
        by modes that lie apart. Correlations are shrunk where the gradients are few.
        """
        sizes = np.abs(gradients).mean(axis=0)
        sizes = np.where(sizes > 0, sizes, 1.0)
        gradients = gradients / sizes
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
        gradients *= np.minimum(np.quantile(lengths, _UNCLIPPED_SHARE) / lengths, 1.0)
        roots = np.sqrt((gradients**2).mean(axis=0))
        roots = np.where(roots > 0, roots, 1.0)
        dense, count = (gradients / roots)[:, :dense_width], len(gradients)
        doubt = dense_width / (count + dense_width) if count < 10 * dense_width else 1e-9
        correlations = (1 - doubt) * dense.T @ dense / count + doubt * np.eye(dense_width)
        return cls(np.linalg.inv(np.linalg.cholesky(correlations)).T, 1 / (roots * sizes))

    def free(self, position: Array) -> Array:
        size = len(self.corner)
        mixed = np.hstack([position[:, :size] @ self.corner.T, position[:, size:]])
        return np.asarray(mixed * self.scales)

    def position(self, free: Array) -> Array:
        scaled, size = free / self.scales, len(self.corner)
        return np.hstack([np.linalg.solve(self.corner, scaled[:, :size].T).T, scaled[:, size:]])

    def force(self, gradient: Array) -> Array:
        scaled, size = gradient * self.scales, len(self.corner)
        return np.hstack([scaled[:, :size] @ self.corner, scaled[:, size:]])


@dataclass(frozen=True, eq=False)
class _Normal:
    """A normal law whose force stands in for the posterior's.

    Many rows make a gradient costly, but they also tend to make the posterior normal.
    """

    intercepts: Array
    slopes: Array

    @classmethod
    def of(cls, positions: Array, forces: Array) -> "_Normal | None":
        """By least squares. None if the forces are too far from linear, or too few to tell."""
        if len(np.unique(positions, axis=0)) < 5 * positions.shape[1]:
            return None
        centre = positions.mean(axis=0)
        slopes = np.linalg.lstsq(positions - centre, forces - forces.mean(axis=0))[0]
        slopes = (slopes + slopes.T) / 2
        found = cls(forces.mean(axis=0) - centre @ slopes, slopes)
        errors = found.value_and_force(positions)[1] - forces
        is_close = np.vecdot(errors, errors).mean() < _MOST_FORCE_ERROR**2
        return found if is_close and np.linalg.eigvalsh(slopes).max() < 0 else None

    def value_and_force(self, position: Array) -> tuple[Array, Array]:
        forces = self.intercepts + position @ self.slopes
        return np.vecdot(position, forces + self.intercepts) / 2, forces


class Chains:
    """Chains in lockstep on one problem, from starts and jumps that `search` proposes."""

    def __init__(
        self, joint: Joint, search: Posterior, count: int, settings: HMC, rng: np.random.Generator
    ) -> None:
        self._joint = joint
        self._settings = settings
        self._rng = rng
        is_smooth = smooth_slots(joint)
        shared = joint.evidence.shared
        is_dense = is_smooth if shared is None else is_smooth & shared[joint.columns[0]]
        self._smooth = np.r_[np.flatnonzero(is_dense), np.flatnonzero(is_smooth & ~is_dense)]
        self._dense = min(int(is_dense.sum()), _DENSE_WIDTH)
        self._unbounded = _Unbounded.of(joint, self._smooth)
        is_rough = joint.is_random & ~is_smooth
        self._gibbs = Gibbs(joint, is_rough) if is_rough.any() else None
        self._jumps = Jumps(joint, search)
        self._jump_interval = int(settings.jumps)
        starts = self._jumps.start(max(count, _FIRST_GRADIENTS), rng)
        self.values = starts[:count]
        is_searched = np.isin(self._smooth, self._jumps.slots).all()
        self._is_whole = bool(is_searched) and search.efficiency > _GOOD_START
        self._step = settings.step_size or _FIRST_STEP
        self._steps = settings.steps
        self._state: State | None = None
        self._surrogate: _Normal | None = None
        self._done = 0
        if self._smooth.size:
            self._adapt_to(starts)

    def _points(self, values: Array, free: Array) -> tuple[Array, Array, Array, Array]:
        """`values` with the smooth slots at these free coordinates; the log of the Jacobian; and
        the rest of `_Unbounded.values`."""
        points = values.copy()
        points[:, self._smooth], slopes, bends = self._unbounded.values(free)
        points[~(np.abs(points[:, self._smooth]) < 1e150).all(axis=1)] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            return points, np.log(slopes).sum(axis=1), slopes, bends

    def _value_and_gradient(self, values: Array, free: Array) -> tuple[Array, Array]:
        points, log_slope, slopes, bends = self._points(values, free)
        logs, gradient = self._joint.value_and_gradient(points)
        with np.errstate(invalid="ignore"):
            return logs + log_slope, np.nan_to_num(gradient[:, self._smooth] * slopes) + bends

    def _adapt_to(self, values: Array) -> None:
        """Take the mass matrix, and any surrogate, from the gradients at these values."""
        free = self._unbounded.free(values[:, self._smooth])
        parts = blocks(len(values), len(self.values))
        gradients = np.concatenate([self._value_and_gradient(values[k], free[k])[1] for k in parts])
        self._metric = _Metric.of(gradients, self._dense)
        self._state = None
        if self._is_whole and self._joint.evidence.shared is not None:
            self._surrogate = _Normal.of(self._metric.position(free), self._metric.force(gradients))

    def value_and_force(self, position: Array) -> tuple[Array, Array]:
        """The force is the surrogate's, if there is one."""
        free = self._metric.free(position)
        if self._surrogate is None:
            logs, gradient = self._value_and_gradient(self.values, free)
            return logs, self._metric.force(gradient)
        points, log_slope = self._points(self.values, free)[:2]
        logs = self._joint.log_density(points) + log_slope
        return logs, self._surrogate.value_and_force(position)[1]

    def _current(self) -> State:
        if self._state is None:
            free = self._unbounded.free(self.values[:, self._smooth])
            self._state = State.at(self, self._metric.position(free))
        return self._state

    def _other_moves(self) -> Array | float:
        jumped: Array | float = np.nan
        if self._jump_interval and self._done % self._jump_interval == 0:
            self.values, accepted = self._jumps(self.values, self._rng)
            self._state = None
            jumped = accepted
        if self._gibbs:
            self.values, self._state = self._gibbs(self.values[None], 1, self._rng)[0], None
        return jumped

    def advance(self) -> Array:
        """One transition of every chain. It gives their records."""
        jumped, rng = self._other_moves(), self._rng
        self._done += 1
        if not self._smooth.size:
            record = no_records(len(self.values))
            record["n_steps"] = record["diverging"] = 0
            record["acceptance_rate"] = record["jump_rate"] = jumped
            return record
        state = self._current()
        step = jittered(np.full(state.position.shape, self._step), rng)
        steps = int(rng.integers((self._steps + 1) // 2, self._steps + 1))
        self._state, record = transition(self, state, step, steps, rng, self._surrogate)
        self.values = self.values.copy()
        self.values[:, self._smooth] = self._unbounded.values(
            self._metric.free(self._state.position)
        )[0]
        self.values = self._joint.completed(self.values)[:, : self._joint.width]
        record["jump_rate"] = jumped
        return record

    def _steps_to_turn(self) -> int:
        """The steps after which half of the paths have turned back (Hoffman and Gelman, 2014)."""
        start, _, force = self._current()
        position, momentum = start, self._rng.standard_normal(start.shape)
        step, has_turned = np.full((1, 1), self._step), np.zeros(len(start), dtype=bool)
        for steps in range(1, _MOST_STEPS):
            with np.errstate(all="ignore"):
                position, momentum, logs, force = leapfrog(
                    self.value_and_force, position, momentum, force, step, 1
                )
                has_turned |= ~(np.vecdot(position - start, momentum) > 0) | ~np.isfinite(logs)
            if has_turned.mean() >= 0.5:
                return steps
        return _MOST_STEPS

    def _most_steps(self) -> int:
        """A path takes from half as many. Under a normal law, a quarter turn forgets its start."""
        if self._surrogate is None:
            return max(round(0.75 * self._steps_to_turn()), 1)
        deviation = (-np.linalg.eigvalsh(self._surrogate.slopes).max()) ** -0.5
        return int(np.clip(1.5 * deviation * np.pi / 2 / self._step + 1, 1, _MOST_STEPS))

    def _window(self, length: int, adapts_step: bool) -> Iterator[Array]:
        """It yields the records of each transition."""
        search = DualAveraging.start(self._step)
        for _ in range(length):
            record = self.advance()
            if adapts_step:
                search = search.update(float(record["acceptance_rate"].mean()))
                self._step = search.current
            yield record
        self._step = search.averaged

    def warm_up(self) -> Iterator[None]:
        """It yields after each transition."""
        windows = _SHORT_WARMUP if self._is_whole else _LONG_WARMUP
        adapts_step = self._settings.step_size is None and self._smooth.size > 0
        adapts_steps = self._settings.steps == HMC().steps and self._smooth.size > 0
        if adapts_steps and self._is_whole:
            self._steps = 2
        if self._surrogate and adapts_step:
            self._step, adapts_step = _SURROGATE_STEP, False
        for number, length in enumerate(windows, 1):
            path, jumps = [], []
            for record in self._window(length, adapts_step):
                path.append(self.values)
                jumps.append(record["jump_rate"])
                yield
            if adapts_steps:
                self._steps = self._most_steps()
            if number < len(windows) and self._smooth.size:
                self._adapt_to(np.concatenate(path[length // 3 :]))
                self._step = self._settings.step_size or _FIRST_STEP
        is_failing = np.mean(jumps) < _GOOD_START
        if self._jump_interval and self._smooth.size and (self._surrogate or is_failing):
            self._jump_interval = _JUMP_INTERVAL

"""Chains that follow leapfrog paths on the joint's gradient, with other moves in between.

Each transition is a jump to an independent proposal, which crosses modes; a turn of `Gibbs` for the
cells that have no gradient; and a leapfrog path for the others. A warm-up adapts the mass matrix,
the step and the length of the path, and then all three are frozen.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._numerics.hmc.adaptation import DualAveraging, jittered
from kcef_graph._numerics.hmc.integrator import leapfrog
from kcef_graph._numerics.hmc.transition import State, accept, transition
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.sweep import sweep, unsweep
from kcef_graph._sampling.posterior.gibbs import Gibbs
from kcef_graph._sampling.posterior.search import Posterior
from kcef_graph._sampling.weights import log_sum, resample, tempered

_DENSE_WIDTH = 50
"""The mass matrix is dense in the first so many cells, and diagonal in the others."""
_FIRST_STEP = 0.5
_MOST_STEPS = 48
_SHORT_WARMUP = (12,)
"""The transitions in each window, for chains that start from a good importance sample."""
_LONG_WARMUP = (15, 15, 30, 15)
"""For other chains. The mass matrix is estimated again after every window but the last."""
_GOOD_START = 0.05
_JUMP_INTERVAL = 4
"""Jumps that fail in the warm-up are tried only at every so many transitions."""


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
    def of(cls, covariance: Array, variances: Array, count: float) -> "_Metric":
        """Correlations are shrunk as far as `count` points ask."""
        scales = np.sqrt(np.maximum(variances, 1e-300))
        size = len(covariance)
        trust = count / (count + size + 5) if count < 20 * size else 1 - 1e-9
        correlations = covariance / np.outer(scales[:size], scales[:size])
        return cls(np.linalg.cholesky(trust * correlations + (1 - trust) * np.eye(size)), scales)

    @classmethod
    def within(cls, chains: Array) -> "_Metric":
        """From an array of shape (draws, chains, cells). Modes that lie apart do not widen it."""
        gaps = (chains - chains.mean(axis=0)).reshape(-1, chains.shape[2])
        dense = gaps[:, :_DENSE_WIDTH]
        floor = 1e-6 * chains.var(axis=(0, 1)) + 1e-30
        return cls.of(dense.T @ dense / len(gaps), (gaps**2).mean(axis=0) + floor, len(gaps) / 4)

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


class _Jumps:
    """Independent proposals for the slots that `search` has covered.

    The other slots keep their scores, and so follow along.
    """

    def __init__(self, joint: Joint, search: Posterior) -> None:
        self._joint = joint
        self._search = search
        cells = joint.cells[0].tolist()
        self._slots = np.array(
            [cells.index(cell) for cell in search.joint.cells[0].tolist() if cell >= 0], np.intp
        )

    def _preset(self, labels: Array) -> Array | None:
        if (settings := self._search.settings) is None:
            return None
        preset = np.full((1, len(labels), self._joint.width), np.nan)
        preset[0][:, self._slots] = settings[labels]
        return preset

    def _weigh(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        values, factors = sweep(self._joint, scores[None], self._preset(labels))
        return values[0], factors[0].sum(axis=1) + self._search.log_ratio(
            scores[:, self._slots], labels
        )

    def __call__(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The values after one jump, and whether each chain took it."""
        scores, labels = unsweep(self._joint, values[None], rng)[0], np.zeros(len(values), np.intp)
        is_covered = np.ones(len(values), dtype=bool)
        if (settings := self._search.settings) is not None:
            is_fixed = ~np.isnan(settings[0])
            matches = (values[:, None, self._slots[is_fixed]] == settings[:, is_fixed]).all(axis=2)
            labels, is_covered = matches.argmax(axis=1), matches.any(axis=1)
            scores[:, self._slots[is_fixed]] = 0.0
        proposed = scores.copy()
        proposed[:, self._slots], new_labels = self._search.propose(len(values), rng)
        found, logs = self._weigh(np.vstack([scores, proposed]), np.r_[labels, new_labels])
        with np.errstate(invalid="ignore"):
            accepted = accept(logs[len(values) :] - logs[: len(values)], rng) & is_covered
        return np.where(accepted[:, None], found[len(values) :], values), accepted

    def start(self, count: int, rng: np.random.Generator) -> Array:
        """Particles of a flattened posterior, so that chains start apart."""
        values, logs, masses = self._search.pilot()
        picks = resample(tempered((logs + np.log(masses + 1e-300))[None], count), count, rng)[0]
        if len(self._slots) == self._joint.width:
            return np.asarray(values[picks])
        tries = 8
        preset = np.full((1, count * tries, self._joint.width), np.nan)
        is_random = self._search.joint.is_random[0, : len(self._slots)]
        preset[0][:, self._slots[is_random]] = values[picks.repeat(tries)][:, : len(self._slots)][
            :, is_random
        ]
        found, factors = sweep(self._joint, rng.standard_normal(preset.shape), preset)
        best = factors[0].sum(axis=1).reshape(count, tries).argmax(axis=1)
        return np.asarray(found[0, tries * np.arange(count) + best])


class Chains:
    """Chains in lockstep on one problem, from starts and jumps that `search` proposes."""

    def __init__(
        self, joint: Joint, search: Posterior, count: int, settings: HMC, rng: np.random.Generator
    ) -> None:
        self._joint, self._settings, self._rng = joint, settings, rng
        self._smooth = smooth_slots(joint)
        self._unbounded = _Unbounded.of(joint, self._smooth)
        is_rough = joint.is_random & ~self._smooth
        self._gibbs = Gibbs(joint, is_rough) if is_rough.any() else None
        self._jumps = _Jumps(joint, search)
        self._jump_interval = 1 if settings.jumps and search.strata else 0
        self.values = self._jumps.start(count, rng)
        self._is_whole = search.joint.width == joint.width and search.efficiency > _GOOD_START
        self._metric = self._first_metric(search)
        self._step, self._steps = settings.step_size or _FIRST_STEP, settings.steps
        self._state: State | None = None
        self._done = 0

    def _first_metric(self, search: Posterior) -> _Metric:
        """The covariance within the heaviest component of the proposal, or else of the starts."""
        values, weights = self.values, np.full(len(self.values), 1 / len(self.values))
        if self._is_whole and search.strata:
            stratum = search.strata[int(search.shares.argmax())]
            logs = stratum.proposal.mixtures.component_logs(stratum.pilot.points)[:, 0]
            members = np.exp(logs - log_sum(logs, axis=0)) * stratum.pilot.weights[0]
            weights = members[members.sum(axis=1).argmax()]
            values, weights = (
                stratum.pilot.values[0, weights > 0],
                weights[weights > 0] / weights.sum(),
            )
        free = self._unbounded.free(values[:, self._smooth])
        gaps = free - weights @ free
        dense = gaps[:, :_DENSE_WIDTH]
        variances = weights @ gaps**2
        return _Metric.of(
            (dense.T * weights) @ dense,
            variances + 1e-12 * (variances + (variances == 0)),
            1 / (weights @ weights),
        )

    def value_and_force(self, position: Array) -> tuple[Array, Array]:
        points = self.values.copy()
        points[:, self._smooth], slopes, bends = self._unbounded.values(self._metric.free(position))
        points[~(np.abs(points[:, self._smooth]) < 1e150).all(axis=1)] = np.nan
        logs, gradient = self._joint.value_and_gradient(points)
        force = self._metric.force(np.nan_to_num(gradient[:, self._smooth] * slopes) + bends)
        with np.errstate(divide="ignore", invalid="ignore"):
            return logs + np.log(slopes).sum(axis=1), force

    def _current(self) -> State:
        if self._state is None:
            free = self._unbounded.free(self.values[:, self._smooth])
            self._state = State.at(self, self._metric.position(free))
        return self._state

    def _other_moves(self) -> Array | float:
        jumped: Array | float = np.nan
        if self._jump_interval and self._done % self._jump_interval == 0:
            self.values, accepted = self._jumps(self.values, self._rng)
            self._state = None if accepted.any() else self._state
            jumped = accepted
        if self._gibbs:
            self.values, self._state = self._gibbs(self.values[None], 1, self._rng)[0], None
        return jumped

    def advance(self) -> Array:
        """One transition of every chain. It gives their records."""
        jumped, rng = self._other_moves(), self._rng
        self._done += 1
        state = self._current()
        step = jittered(np.full(state.position.shape, self._step), rng)
        steps = int(rng.integers((self._steps + 1) // 2, self._steps + 1))
        self._state, record = transition(self, state, step, steps, rng)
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

    def warm_up(self) -> Iterator[None]:
        """It yields after each transition."""
        adapts_steps = self._settings.steps == HMC().steps
        windows = _SHORT_WARMUP if self._is_whole else _LONG_WARMUP
        self._steps = 2 if adapts_steps and self._is_whole else self._steps
        for number, length in enumerate(windows, 1):
            search, path, jumps = DualAveraging.start(self._step), [], []
            for _ in range(length):
                record = self.advance()
                if self._settings.step_size is None:
                    search = search.update(float(record["acceptance_rate"].mean()))
                    self._step = search.current
                path.append(self._unbounded.free(self.values[:, self._smooth]))
                jumps.append(record["jump_rate"])
                yield
            self._step = search.averaged
            if adapts_steps:
                self._steps = max(1, round(0.75 * self._steps_to_turn()))
            if number < len(windows) and self._smooth.any():
                self._metric, self._state = _Metric.within(np.array(path[length // 3 :])), None
                self._step = self._settings.step_size or _FIRST_STEP
        if self._jump_interval and np.mean(jumps) < _GOOD_START:
            self._jump_interval = _JUMP_INTERVAL

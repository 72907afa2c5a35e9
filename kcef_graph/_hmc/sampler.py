"""The HMC sampler: start, warm up, then alternate leapfrog paths with jumps between modes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Protocol

import numpy as np

from kcef_graph._hmc.adaptation import DualAveraging, jittered
from kcef_graph._hmc.transition import Density, State, jump, transition
from kcef_graph._types import Array

_PILOT_CHAINS = 128
_PILOT_STEPS = 3
"""Leapfrog's energy error does not grow along a stable path, so short ones show it."""


class Target(Density, Protocol):
    """Densities with all that the sampler needs to start, to scale its steps and to jump."""

    @property
    def spread(self) -> Array:
        """The width of each row's modes, of shape (rows, dimensions)."""
        ...

    def take(self, rows: Array) -> "Target": ...

    def start(self, rng: np.random.Generator) -> Array:
        """Positions that are close to draws from the target."""
        ...

    def start_from_base(self, rng: np.random.Generator) -> Array: ...

    def propose(self, rng: np.random.Generator) -> Array:
        """Draws, independent of the state, from a density that covers every mode."""
        ...

    def log_proposal(self, position: Array) -> Array: ...

    def rank(self, position: Array) -> Array:
        """A statistic that is uniform on (0, 1) when the positions follow the target."""
        ...


def check_count(name: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class HMC:
    """Leapfrog Hamiltonian Monte Carlo, run for all rows of a node in lockstep.

    Args:
        steps: Leapfrog steps in each transition.
        step_size: The step as a multiple of each row's own spread. `None` adapts it.
        transitions: Transitions behind each draw. `None` is 4 for a scalar node with jumps,
            and 20 otherwise.
        warmup: Transitions of the pilot chains that adapt the step, which is then frozen.
        jumps: Whether to start from the row's coarse grid and to follow each transition with a
            Metropolis-corrected jump proposed from it. `False` is the paper's plain sampler,
            which starts from the base density and gets the weights of separated modes wrong.
    """

    steps: int = 5
    step_size: float | None = None
    transitions: int | None = None
    warmup: int = 10
    jumps: bool = True

    def __post_init__(self) -> None:
        check_count("steps", self.steps, 1)
        check_count("warmup", self.warmup, 0)
        if self.transitions is not None:
            check_count("transitions", self.transitions, 1)
        if self.step_size is not None and not 0 < self.step_size < math.inf:
            raise ValueError(f"step_size must be a positive number, not {self.step_size!r}.")


def _start(settings: HMC, target: Target, rng: np.random.Generator) -> State:
    return State.at(target, target.start(rng) if settings.jumps else target.start_from_base(rng))


def _multiplier(settings: HMC, target: Target, rng: np.random.Generator) -> float:
    """Adapt on separate pilot chains, so that the kept chains are exactly Markov."""
    if settings.step_size is not None:
        return settings.step_size
    pilot = target.take(rng.integers(len(target.spread), size=_PILOT_CHAINS))
    state, search = _start(settings, pilot, rng), DualAveraging.start(0.7)
    for _ in range(settings.warmup):
        step = jittered(search.current * pilot.spread, rng)
        state, record = transition(pilot, state, step, min(settings.steps, _PILOT_STEPS), rng)
        search = search.update(float(record["acceptance_rate"].mean()))
    return search.averaged


def chain(
    settings: HMC, target: Target, rng: np.random.Generator, start: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield every row's position, and the record of its transition, for ever."""
    step = _multiplier(settings, target, rng) * target.spread
    state = _start(settings, target, rng) if start is None else State.at(target, start)
    while True:
        if settings.jumps:
            position = target.propose(rng)
            log_odds = target.log_proposal(state.position) - target.log_proposal(position)
            state = jump(target, state, position, log_odds, rng)
        state, record = transition(target, state, jittered(step, rng), settings.steps, rng)
        yield state.position, record


def draw(settings: HMC, target: Target, rng: np.random.Generator) -> tuple[Array, Array]:
    """One draw per row. Its record is the last transition's, with the mean acceptance and step,
    all steps counted, and any divergence on the way."""
    quick = settings.jumps and target.spread.shape[1] == 1
    count = settings.transitions or (4 if quick else 20)
    run = chain(settings, target, rng)
    position, summary = next(run)
    for position, record in islice(run, count - 1):  # noqa: B007
        for name in ("acceptance_rate", "step_size", "n_steps"):
            record[name] += summary[name]
        record["diverging"] = np.maximum(record["diverging"], summary["diverging"])
        summary = record
    summary["acceptance_rate"] /= count
    summary["step_size"] /= count
    return position, summary

"""The HMC sampler: start, warm up, then alternate leapfrog paths with jumps between modes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import numpy as np

from kcef_graph._common.errors import check_count
from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Target
from kcef_graph._sampling.hmc.adaptation import TARGET_ACCEPTANCE, DualAveraging, jittered
from kcef_graph._sampling.hmc.transition import State, jump, transition

_PILOT_CHAINS, _FIRST_STEP = 384, 0.85
_LEAST_WARMUP, _NEAR_ENOUGH = 3, 0.1
"""Chains that jump start from nearly their law, so a warm-up may end near the target acceptance."""
_MOST_TRANSITIONS, _UNMOVED = 20, 2e-3
_PILOT_STEPS = 3
"""Leapfrog's energy error does not grow along a stable path, so short ones show it."""
_DIVERGENCE_COST = 20.0
"""In rejections. Few paths meet a steep edge, so acceptance alone would leave the step too long."""


@dataclass(frozen=True, kw_only=True)
class HMC:
    """Leapfrog Hamiltonian Monte Carlo, run for all rows of a node in lockstep.

    Args:
        steps: Leapfrog steps in each transition.
        step_size: The step as a multiple of each row's own spread. `None` adapts it.
        transitions: Transitions behind each draw. `None` is 20, or as few as 3 for a scalar node
            whose jumps are mostly accepted.
        warmup: The most transitions of the pilot chains that adapt the step, which is then frozen.
        jumps: Whether to start from the row's coarse grid and to follow each transition with a
            Metropolis-corrected jump proposed from it. `False` is the paper's plain sampler,
            which starts from the base density and gets the weights of separated modes wrong.

    Raises:
        ValueError: A count is too small, or `step_size` is not positive.

    >>> model.sample(100, sampler=kg.HMC(steps=10, transitions=5), rng=0).shape
    (100, 2)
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


def _jump(target: Target, state: State, rng: np.random.Generator) -> State:
    position = target.propose(rng)
    log_odds = target.log_proposal(state.position) - target.log_proposal(position)
    return jump(target, state, position, log_odds, rng)


def adapted(settings: HMC, target: Target, rng: np.random.Generator) -> HMC:
    """Settle what is `None` on separate pilot chains, so that the kept ones are exactly Markov."""
    pilot = target.take(rng.integers(len(target.spread), size=_PILOT_CHAINS))
    state, search = _start(settings, pilot, rng), DualAveraging.start(_FIRST_STEP)
    for _ in range(settings.warmup if settings.step_size is None else 0):
        step = jittered(search.current * pilot.spread, rng)
        state, record = transition(pilot, state, step, min(settings.steps, _PILOT_STEPS), rng)
        merit = float(np.mean(record["acceptance_rate"] - _DIVERGENCE_COST * record["diverging"]))
        search = search.update(max(merit, 0.0))
        is_near = 0 <= merit - TARGET_ACCEPTANCE < _NEAR_ENOUGH
        if is_near and settings.jumps and search.count >= _LEAST_WARMUP:
            break
    count = settings.transitions or _MOST_TRANSITIONS
    if settings.transitions is None and settings.jumps and target.spread.shape[1] == 1:
        # A row that has taken a jump has forgotten its start.
        stayed = np.mean(_jump(pilot, state, rng).position == state.position).clip(0.01, 0.99)
        count = int(np.clip(np.ceil(np.log(_UNMOVED) / np.log(stayed)), 3, _MOST_TRANSITIONS))
    return replace(settings, step_size=settings.step_size or search.averaged, transitions=count)


def chain(
    settings: HMC, target: Target, rng: np.random.Generator, start: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield every row's position and its transition's record for ever, at `adapted` settings."""
    step = cast(float, settings.step_size) * target.spread
    state = _start(settings, target, rng) if start is None else State.at(target, start)
    while True:
        if settings.jumps:
            state = _jump(target, state, rng)
        state, record = transition(target, state, jittered(step, rng), settings.steps, rng)
        yield state.position, record


def draw(settings: HMC, target: Target, rng: np.random.Generator) -> tuple[Array, Array]:
    """One draw per row. Its record is the last transition's, with the mean acceptance and step,
    all steps counted, and any divergence on the way."""
    settings = adapted(settings, target, rng)
    count, run = cast(int, settings.transitions), chain(settings, target, rng)
    position, summary = next(run)
    for position, record in islice(run, count - 1):  # noqa: B007
        for name in ("acceptance_rate", "step_size", "n_steps"):
            record[name] += summary[name]
        record["diverging"] = np.maximum(record["diverging"], summary["diverging"])
        summary = record
    summary["acceptance_rate"] /= count
    summary["step_size"] /= count
    return position, summary

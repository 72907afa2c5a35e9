"""The settings of the ancestral sampler's HMC, and their adaptation to a node."""

import math
from dataclasses import dataclass

import numpy as np

from kcef_graph._common.errors import check_count
from kcef_graph._laws.protocol import Batch, Moves
from kcef_graph._numerics.hmc.adaptation import TARGET_ACCEPTANCE, DualAveraging

_PILOT_ROWS = 48
_PILOT_CHAINS_A_ROW = 8
_PILOT_STEPS = 3
"""Leapfrog's energy error does not grow along a stable path, so short ones show it."""
_FIRST_STEP = 0.85
_LEAST_WARMUP = 3
_ACCEPTANCE_MARGIN = 0.1
"""Chains that jump start from nearly their law, so a warm-up may end this near to its target."""
_DIVERGENCE_COST = 20.0
"""In rejections. Few paths meet a steep edge, so acceptance alone would leave the step too long."""
_LEAST_TRANSITIONS = 3
_MOST_TRANSITIONS = 20
_UNJUMPED_SHARE = 2e-3
"""A row that has taken a jump has forgotten its start. This share of the rows may take none."""


@dataclass(frozen=True, kw_only=True)
class HMC:
    """Leapfrog Hamiltonian Monte Carlo, with one chain for each row of a node.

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


def adapted(settings: HMC, batch: Batch, rng: np.random.Generator) -> Moves:
    """Settle what is `None` on separate pilot chains, so that the kept ones are exactly Markov."""
    search = DualAveraging.start(settings.step_size or _FIRST_STEP)
    rows = rng.integers(max(batch.size, 1), size=_PILOT_ROWS).repeat(_PILOT_CHAINS_A_ROW)
    steps = min(settings.steps, _PILOT_STEPS)
    # Without jumps, a chain needs a few paths to leave its start behind.
    paths = 1 if settings.jumps else _LEAST_TRANSITIONS
    jump_rate, is_scalar = 0.0, True
    for _ in range(max(settings.warmup, 1) if batch.size else 0):
        pilot = batch.draw(rows, Moves(search.current, steps, paths, settings.jumps), rng)
        records = pilot.records[~np.isnan(pilot.ranks)]
        if not len(records):
            break
        jump_rate, is_scalar = float(records["jump_rate"].mean()), pilot.values.shape[1] == 1
        if settings.step_size or not settings.warmup:
            break
        merit = float(np.mean(records["acceptance_rate"] - _DIVERGENCE_COST * records["diverging"]))
        search = search.update(max(merit, 0.0))
        is_near = 0 <= merit - TARGET_ACCEPTANCE < _ACCEPTANCE_MARGIN
        if is_near and settings.jumps and search.count >= _LEAST_WARMUP:
            break
    transitions = _MOST_TRANSITIONS
    if settings.jumps and is_scalar and jump_rate:
        needed = math.ceil(math.log(_UNJUMPED_SHARE) / math.log(max(1 - jump_rate, 0.01)))
        transitions = min(max(needed, _LEAST_TRANSITIONS), _MOST_TRANSITIONS)
    return Moves(
        search.averaged, settings.steps, settings.transitions or transitions, settings.jumps
    )

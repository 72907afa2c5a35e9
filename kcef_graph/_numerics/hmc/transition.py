"""Markov transitions that leave each chain's target unchanged."""

from typing import NamedTuple, Protocol

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.leapfrog import DIVERGENCE, RESULTS
from kcef_graph._numerics.hmc.integrator import leapfrog

RECORD = np.dtype([(name, float) for name in RESULTS[2:]])
"""What the transitions behind a draw did."""


class Target(Protocol):
    """One unnormalised density per chain, at positions of shape (chains, dimensions)."""

    def value_and_force(self, position: Array) -> tuple[Array, Array]:
        """The log-density and its gradient."""
        ...


class State(NamedTuple):
    position: Array
    log_density: Array
    force: Array

    @classmethod
    def at(cls, target: Target, position: Array) -> "State":
        return cls(position, *target.value_and_force(position))

    def where(self, accepted: Array, other: "State") -> "State":
        """The other state in the accepted chains, and this one elsewhere."""
        return State(
            np.where(accepted[:, None], other.position, self.position),
            np.where(accepted, other.log_density, self.log_density),
            np.where(accepted[:, None], other.force, self.force),
        )


def accept(log_ratio: Array, rng: np.random.Generator) -> Array:
    """The Metropolis test. A NaN is a rejection."""
    return np.asarray(-rng.standard_exponential(log_ratio.shape) < log_ratio)


def _energy(log_density: Array, momentum: Array) -> Array:
    return np.asarray(0.5 * np.vecdot(momentum, momentum) - log_density)


def transition(
    target: Target,
    state: State,
    step: Array,
    steps: int,
    rng: np.random.Generator,
    surrogate: Target | None = None,
) -> tuple[State, Array]:
    """One leapfrog path from a fresh momentum, accepted or rejected chain by chain.

    A coordinate whose `step` is 0 stays as it is, and has no momentum. The path may follow the
    force of a cheaper `surrogate`. The test at its end still takes the target's density, so the
    chain stays exact (Neal, 2011).
    """
    momentum = rng.standard_normal(state.position.shape) * (step != 0)
    before = _energy(state.log_density, momentum)
    with np.errstate(all="ignore"):
        position, momentum, log_density, force = leapfrog(
            (surrogate or target).value_and_force,
            state.position,
            momentum,
            state.force,
            step,
            steps,
        )
        if surrogate:
            log_density = target.value_and_force(position)[0]
        error = _energy(log_density, momentum) - before
    error = np.where(np.isnan(error), np.inf, error)
    accepted = accept(-error, rng)

    record = no_records(len(position))
    record["acceptance_rate"] = np.exp(-np.maximum(error, 0.0))
    record["step_size"] = step.sum(axis=1) / np.maximum((step != 0).sum(axis=1), 1)
    record["n_steps"] = steps
    record["energy"] = before + np.where(accepted, error, 0.0)
    record["energy_error"] = error.clip(-1e6, 1e6)
    record["diverging"] = error > DIVERGENCE
    return state.where(accepted, State(position, log_density, force)), record


def jump(
    target: Target, state: State, position: Array, log_odds: Array, rng: np.random.Generator
) -> tuple[State, Array]:
    """A Metropolis-Hastings move to `position`, and whether each chain took it.

    `log_odds` is log q(old) - log q(new), for the proposal q.
    """
    with np.errstate(all="ignore"):
        proposal = State.at(target, position)
        accepted = accept(proposal.log_density - state.log_density + log_odds, rng)
    return state.where(accepted, proposal), accepted


def no_records(shape: int | tuple[int, ...]) -> Array:
    return np.full((*np.atleast_1d(shape), len(RESULTS) - 2), np.nan).view(RECORD)[..., 0]


def summarised(records: Array) -> Array:
    """One record for the transitions along the first axis, as `_core.leapfrog.RESULTS` says."""
    summary: Array = records[-1].copy()
    for name in ("acceptance_rate", "step_size", "jump_rate"):
        summary[name] = records[name].mean(axis=0)
    summary["n_steps"] = records["n_steps"].sum(axis=0)
    summary["diverging"] = records["diverging"].max(axis=0)
    return summary

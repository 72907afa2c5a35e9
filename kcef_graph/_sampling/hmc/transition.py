"""Markov transitions that leave each row's target unchanged."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Density
from kcef_graph._sampling.hmc.integrator import leapfrog

DIVERGENCE = 1000.0
"""A transition whose energy error exceeds this has diverged."""

RECORD = np.dtype(
    [
        (name, float)
        for name in (
            "acceptance_rate",
            "step_size",
            "n_steps",
            "energy",
            "energy_error",
            "diverging",
        )
    ]
)
"""What a transition did, per row."""


class State(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array

    @classmethod
    def at(cls, density: Density, position: Array) -> "State":
        return cls(position, density.log_density(position), density.gradient(position))

    def where(self, accepted: Array, other: "State") -> "State":
        """The other state in the accepted rows, and this one elsewhere."""
        return State(
            np.where(accepted[:, None], other.position, self.position),
            np.where(accepted, other.log_density, self.log_density),
            np.where(accepted[:, None], other.gradient, self.gradient),
        )


def accept(log_ratio: Array, rng: np.random.Generator) -> Array:
    """The Metropolis test. A NaN is a rejection."""
    return np.asarray(-rng.standard_exponential(len(log_ratio)) < log_ratio)


def _row_sums(values: Array) -> Array:
    """`sum(axis=1)` is slow along rows of a few numbers."""
    return values[:, 0] if values.shape[1] == 1 else values @ np.ones(values.shape[1])


def _energy(log_density: Array, momentum: Array) -> Array:
    return np.asarray(0.5 * _row_sums(momentum * momentum) - log_density)


def transition(
    density: Density, state: State, step: Array, steps: int, rng: np.random.Generator
) -> tuple[State, Array]:
    """One leapfrog path from a fresh momentum, accepted or rejected row by row."""
    momentum = rng.standard_normal(state.position.shape)
    before = _energy(state.log_density, momentum)
    with np.errstate(all="ignore"):
        position, momentum, gradient = leapfrog(
            density.gradient, state.position, momentum, state.gradient, step, steps
        )
        proposal = State(position, density.log_density(position), gradient)
        error = _energy(proposal.log_density, momentum) - before
    error = np.where(np.isnan(error), np.inf, error)
    inside = density.contains(position)
    accepted = accept(-error, rng) & inside
    record = np.empty(len(position), RECORD)
    record["acceptance_rate"] = np.exp(-np.maximum(error, 0.0)) * inside
    record["step_size"] = _row_sums(step) / np.maximum(_row_sums(np.sign(step)), 1)
    record["n_steps"] = steps
    record["energy"] = before + np.where(accepted, error, 0.0)
    record["energy_error"] = error.clip(-1e6, 1e6)
    record["diverging"] = error > DIVERGENCE
    return state.where(accepted, proposal), record


def no_records(shape: int | tuple[int, ...]) -> Array:
    return np.full(shape, np.nan, dtype=RECORD)


def jump_records(log_ratios: Array) -> Array:
    """A record for each run of jumps along the last axis. A jump has no momentum and no step, and
    its `energy_error` is what Metropolis's test saw."""
    records = no_records(log_ratios.shape[:-1])
    records["acceptance_rate"] = np.exp(np.minimum(log_ratios, 0.0)).mean(axis=-1)
    records["energy_error"] = np.clip(-log_ratios[..., -1], -1e6, 1e6)
    records["n_steps"] = records["diverging"] = 0
    return records


def jump(
    density: Density, state: State, position: Array, log_odds: Array, rng: np.random.Generator
) -> State:
    """A Metropolis-Hastings move to `position`; `log_odds` is log q(old) - log q(new)."""
    with np.errstate(all="ignore"):
        proposal = State.at(density, position)
        log_ratio = proposal.log_density - state.log_density + log_odds
    return state.where(accept(log_ratio, rng) & density.contains(position), proposal)

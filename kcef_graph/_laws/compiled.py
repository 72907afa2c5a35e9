"""A learned scalar law at rows of parents, as the compiled core works it out."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.parallel import stop_if_abandoned
from kcef_graph._common.types import Array
from kcef_graph._core import entry, leapfrog
from kcef_graph._laws.protocol import EDGE, Batch, ConditionalLaw, Draws, Gradient, Moves, Support
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.hmc.transition import RECORD

_VALUES_A_CALL = 8192
"""Python regains control after so many, and can then answer Ctrl-C."""
_TRANSITIONS_A_CALL = 65_536
_LONG_PATH_STEPS = 50
"""A transition counts once more for each so many of its steps."""
_OUTERMOST_START = 0.02
_NO_DIRECTIONS = np.empty(0)


@dataclass(frozen=True, eq=False)
class Compiled(ConditionalLaw):
    """A packed node, with the `weights` and `bases` of its components for the sampler.

    `numeric` lists the parents that have a derivative.
    """

    array: Array
    parents: int
    numeric: Array
    support: Support
    weights: Array
    bases: tuple[BaseDensity, ...]

    @property
    def packed(self) -> Array:
        return self.array

    def given(self, codes: Array) -> "CompiledBatch":
        return CompiledBatch(self, codes)


class CompiledBatch(Batch):
    """It keeps no parameters. Each call works them out once for each distinct row of parents."""

    def __init__(self, law: Compiled, codes: Array) -> None:
        if codes.shape[1] != law.parents:
            raise ValueError(f"The law has {law.parents} parents, not {codes.shape[1]}.")
        self._law = law
        self._codes = np.ascontiguousarray(codes, float)
        self.size = len(codes)
        self.support = law.support

    def _run(
        self,
        task: int,
        rows: Array,
        arguments: Array,
        width: int,
        directions: Array = _NO_DIRECTIONS,
    ) -> Array:
        stop_if_abandoned()
        evaluate = entry.EVALUATE.compiled
        fixed = self._law.array, task, directions, self._codes
        rows = rows.astype(float)
        arguments = np.ascontiguousarray(arguments, float)
        if len(rows) <= _VALUES_A_CALL:
            return evaluate(*fixed, rows, arguments, width)  # type: ignore[no-any-return]
        parts = (slice(k, k + _VALUES_A_CALL) for k in range(0, len(rows), _VALUES_A_CALL))
        return np.concatenate([evaluate(*fixed, rows[k], arguments[k], width) for k in parts])

    def _differentiated(self, task: int, rows: Array, arguments: Array) -> Gradient:
        first = 1 + arguments.shape[1]
        results = self._run(task, rows, arguments, first + self._law.parents, self._law.numeric)
        d_x = results[:, first:]
        d_x[np.isnan(d_x)] = 0.0
        return Gradient(results[:, 0], results[:, 1] if first == 2 else results[:, 1:first], d_x)

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self._run(entry.DENSITY, rows, y[:, None], 2)[:, 0]

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        return self._differentiated(entry.DENSITY, rows, y[:, None])

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        return self._run(entry.MASS, rows, np.column_stack([lower, upper]), 3)[:, 0]

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        return self._differentiated(entry.MASS, rows, np.column_stack([lower, upper]))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        sides = [1 - q, q] if from_above else [q, 1 - q]
        return self._run(entry.QUANTILE, rows, np.column_stack(sides), 1)[:, 0]

    def moments(self) -> tuple[Array, Array]:
        results = self._run(entry.MOMENTS, np.arange(self.size), np.empty((self.size, 0)), 2)
        return results[:, 0], results[:, 1]

    def _choices(self, count: int, moves: Moves, rng: np.random.Generator) -> Array:
        """The columns of `leapfrog.CHOICES`, for the chains of so many rows."""
        choices = rng.uniform(EDGE, 1 - EDGE, (count, len(leapfrog.CHOICES)))
        choices[:, 0] = np.cumsum(self._law.weights)[:-1].searchsorted(choices[:, 0])
        if moves.chains > 1:
            choices = choices.repeat(moves.chains, axis=0)
            starts = np.linspace(_OUTERMOST_START, 1 - _OUTERMOST_START, moves.chains)
            choices[:, 2] = np.tile(starts, count)
        for index, base in enumerate(() if moves.jumps else self._law.bases):
            chosen = choices[:, 0] == index
            choices[chosen, 3] = base.ppf(choices[chosen, 3])
        return choices

    def _chains(self, rows: Array, moves: Moves, rng: np.random.Generator) -> Array:
        """A row of `leapfrog.RESULTS` for each draw."""
        count = len(rows) * moves.chains
        settings = [getattr(moves, name) for name in leapfrog.SETTINGS]
        noise = rng.random((count, moves.transitions * moves.draws, len(leapfrog.NOISE)))
        noise[:, :, 0] = rng.standard_normal(noise.shape[:2])
        choices = self._choices(len(rows), moves, rng)
        # Rows that picked one component go together, so that a block of them prepares no other.
        order = np.argsort(choices[:, 0].astype(np.int16), kind="stable")
        columns = [
            np.broadcast_to(settings, (count, len(settings))),
            choices[order],
            noise.reshape(count, noise.shape[1] * noise.shape[2]),
        ]
        width = len(leapfrog.RESULTS)
        results = np.empty((count, width * moves.draws))
        results[order] = self._run(
            entry.CHAIN, rows.repeat(moves.chains)[order], np.hstack(columns), results.shape[1]
        )
        return results.reshape(-1, width)

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        moves = moves or Moves(0.0, 0, 0, True)
        transitions = moves.chains * moves.draws * moves.transitions
        cost = transitions * (1 + moves.steps // _LONG_PATH_STEPS)
        size = max(1, _TRANSITIONS_A_CALL // (cost + 1))
        starts = range(0, max(len(rows), 1), size)
        results = np.concatenate([self._chains(rows[k : k + size], moves, rng) for k in starts])
        records = np.ascontiguousarray(results[:, 2:]).view(RECORD)[:, 0]
        return Draws(results[:, :1], records, results[:, 1])

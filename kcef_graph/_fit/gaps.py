"""Incomplete rows as training rows: their completions, and what each node learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.observation import EXPOSURE, is_range
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.censoring.filling import with_ranges_drawn
from kcef_graph._fit.chained import chained_filling
from kcef_graph._fit.node import NodeTask, TunedNode
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.inputs import noted_ends
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior.imputing import fill
from kcef_graph._sampling.posterior.tables import Effort

_MOST_ROWS = 20_000
"""Completions are drawn for a sample of this size."""
_NEGLIGIBLE_SHARE = 0.01
"""A larger table that is incomplete in under this share of its rows keeps the others instead."""
_GUIDED_CELLS = 3000
"""From this many gaps, a guide to the proposals is worth making for each round."""
_GIBBS_SWEEPS = 4
_FEW_TOGETHER = 10
_MISFIT = 0.2
"""A filling misleads a node if it costs this many nats a row more than real rows do."""
_JUDGED_ROWS = 1000
_ROWS_A_COLUMN = 15
"""So many complete rows for each column are then the better start."""


def _ranged(schema: Schema, sample: Sample) -> Array:
    ranged = np.zeros(sample.values.shape, dtype=bool)
    if sample.notes is not None:
        ranged[:, schema.noted] = is_range(sample.notes)
    return ranged


def _latent(tasks: Sequence[NodeTask], unknown: Array, ranged: Array) -> Array:
    """The blanks and ranges that have a descendant of which something is known.

    The other blanks tell a fit nothing, and the other ranges are for their own nodes to learn from.
    """
    told = ~unknown | ranged
    needed = np.zeros(unknown.shape, dtype=bool)
    for task in tasks[::-1]:
        rows = np.flatnonzero((told[:, task.outputs] | needed[:, task.outputs]).any(axis=1))
        needed[np.ix_(rows, task.family if task.outputs[1:] else task.inputs)] = True
    return np.asarray(needed & unknown)


def _translated(codes: Array, source: Column, target: Column) -> Array:
    return codes if source.shares_codes(target) else target.encode(source.decode(codes))


def _translated_notes(notes: Array, source: Column, target: Column) -> Array:
    notes = notes.copy()
    codes = notes[:, :EXPOSURE]
    codes[np.isfinite(codes)] = _translated(codes[np.isfinite(codes)], source, target)
    return notes


def _posterior_draws(
    network: Network,
    known: Array,
    notes: dict[int, Array],
    gaps: int,
    draws: int,
    rng: np.random.Generator,
) -> Array:
    """Completions of shape (rows, draws, columns). Those of an impossible row stay NaN."""
    is_guided = gaps > _GUIDED_CELLS or gaps > 1.5 * len(known)
    effort = Effort((16, 16, 16) if is_guided else (32, 32, 32), 3, is_guided)
    network, lower, upper = noted_ends(network, known, notes)
    joint = Joint.of(network, Evidence(lower, upper), separate=True)
    return fill(joint, draws, effort, rng, _GIBBS_SWEEPS).matrix


@dataclass(frozen=True, eq=False)
class Gaps:
    """A sample with gaps or ranges. `filled` has its completions, as (rows, draws, columns)."""

    schema: Schema
    sample: Sample
    ranged: Array
    latent: Array
    filled: Array

    @classmethod
    def of(cls, tasks: Sequence[NodeTask], table: Rows, rng: np.random.Generator) -> "Gaps | None":
        """None if the complete rows of each node are all that there is to learn from."""
        if not np.isnan(table.held.values).any():
            return None
        sample, rest = table.split(_MOST_ROWS)
        schema = tasks[0].schema
        unknown = np.isnan(sample.values)
        ranged = _ranged(schema, sample)
        latent = _latent(tasks, unknown, ranged)
        negligible = _NEGLIGIBLE_SHARE if rest else 0.0
        if latent.any(axis=1).mean() <= negligible or (unknown & ~ranged).all(axis=0).any():
            return None
        parents = {k: task.inputs for task in tasks for k in task.outputs}
        values = with_ranges_drawn(schema, sample, rng) if ranged.any() else sample.values
        if np.isnan(values).any():
            values = chained_filling(schema, sample.having(values), parents, rng)
        filled = np.where(latent, values, sample.values)
        return cls(schema, sample, ranged, latent, filled[:, None])

    def completed(self, task: NodeTask) -> Array:
        """The rows that a node learns from only once they are completed.

        It takes its own ranges as they are.
        """
        latent = self.latent[:, task.family]
        is_told = ~np.isnan(self.sample.values[:, task.family])
        is_told[:, len(task.inputs) :] |= self.ranged[:, task.outputs]
        return np.asarray((is_told | latent).all(axis=1) & ~is_told.all(axis=1))

    def rows_for(self, task: NodeTask) -> Rows:
        """A row's completions share its weight and its group."""
        counts = np.where(self.completed(task), self.filled.shape[1], 1)
        origin = np.repeat(np.arange(len(counts)), counts)
        draw = np.arange(len(origin)) - np.repeat(np.cumsum(counts) - counts, counts)
        rows = self.sample[origin]
        return Rows(
            replace(rows, values=self.filled[origin, draw], weight=rows.weight / counts[origin])
        )

    def misleads(self, node: TunedNode) -> bool:
        """Whether the filling misses a relation, such as a wave, that complete rows show."""
        task = node.task
        whole = ~np.isnan(self.sample.values[:, task.family]).any(axis=1)
        if not task.inputs or whole.sum() < _ROWS_A_COLUMN * len(task.family):
            return False
        # Rows that are complete are then no sample of the others.
        if task.outputs[0] in self.schema.noted:
            return False
        scores = []
        for sort in (whole, self.completed(task)):
            rows = self.filled[sort, 0][:_JUDGED_ROWS]
            values = rows[:, task.outputs if task.outputs[1:] else task.outputs[0]]
            logs = node.factor.batch(rows[:, task.inputs]).logpdf(values, np.arange(len(rows)))
            scores.append(logs.mean())
        return bool(scores[0] > scores[1] + _MISFIT)

    def redrawn(self, network: Network, draws: int, rng: np.random.Generator) -> "Gaps":
        """The E-step. A row that the network finds impossible keeps a completion that it had."""
        rows = np.flatnonzero(self.latent.any(axis=1))
        ours = self.schema.columns
        positions = [network.schema.index(column.name) for column in ours]
        theirs = [network.schema.columns[position] for position in positions]
        known = np.tile(network.fixed, (len(rows), 1))
        for k, position in enumerate(positions):
            known[:, position] = _translated(self.sample.values[rows, k], ours[k], theirs[k])
        filled = self.filled[:, np.arange(draws) % self.filled.shape[1]]
        notes = {
            positions[k]: _translated_notes(self.sample.notes[rows, place], ours[k], theirs[k])
            for place, k in enumerate(self.schema.noted)
            if self.sample.notes is not None
        }
        drawn = _posterior_draws(network, known, notes, int(self.latent.sum()), draws, rng)
        for k, position in enumerate(positions):
            gap = self.latent[rows, k] & ~np.isnan(drawn[:, 0, position])
            codes = _translated(drawn[gap, :, position].ravel(), theirs[k], ours[k])
            filled[rows[gap], :, k] = codes.reshape(-1, draws)
        return replace(self, filled=filled)

    def warn_if_undetermined(self, tasks: Sequence[NodeTask]) -> None:
        """Name the nodes of which some part rests on completions alone."""
        seen = ~np.isnan(self.sample.values) | self.ranged
        faults = []
        for task in tasks:
            own = seen[:, task.outputs].all(axis=1)
            for k in task.inputs:
                column, codes = self.schema.columns[k], self.sample.values[:, k]
                if (count := (own & seen[:, k]).sum()) < min(_FEW_TOGETHER, len(own) / 2):
                    faults.append(
                        f"{task.name!r} is observed with {column.name!r} in only {count} rows"
                    )
                    break
                levels = (
                    np.bincount(codes[seen[:, k]].astype(np.intp)) if column.levels else np.empty(0)
                )
                if (
                    unmet := np.setdiff1d(np.flatnonzero(levels >= _FEW_TOGETHER), codes[own])
                ).size:
                    where = f"{column.name!r} is {column.levels[unmet[0]]!r}"
                    faults.append(f"{task.name!r} is never observed where {where}")
                    break
        if faults:
            more = f"; and so on for {len(faults) - 5} more" * (len(faults) > 5)
            warn(
                f"The table barely determines some nodes: {'; '.join(faults[:5])}{more}. The model "
                "guesses there. If a blank means that a question does not apply, fill it with a "
                "value that says so; otherwise give the node fewer parents.",
                DataWarning,
            )

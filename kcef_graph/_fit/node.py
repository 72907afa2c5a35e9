"""Fitting one node of a graph to a table."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.dag import Dag
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.observation import ENTRY, EXPOSURE, UPPER, is_range
from kcef_graph._data.schema import Schema
from kcef_graph._fit.categorical import CategoricalEstimator
from kcef_graph._fit.censoring.estimator import LoneEstimator
from kcef_graph._fit.columns import estimator_for
from kcef_graph._fit.concealing import rounded_ranges
from kcef_graph._fit.observed import observed_estimator
from kcef_graph._fit.options import KCEF, has_fixed_base
from kcef_graph._fit.protocol import Design, Estimator, Settings
from kcef_graph._fit.relations.estimator import NoRelationError, RelationEstimator, RelationSettings
from kcef_graph._fit.relations.flags import FlagEstimator, Rivals, find_rivals
from kcef_graph._fit.rows import Rows, Sample, Step
from kcef_graph._laws.design import design_groups, design_matrix
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._numerics.flags import trusting_matmul

_FEW_GROUPS = 1000
_COPIES_A_UNIT_WEIGHT = 4


def _node_rows(columns: list[int], parents: Schema, sample: Sample) -> Sample:
    """The design and the response, in the rows that have all of these columns."""
    values, count = sample.values[:, columns], len(parents.columns)
    complete = ~np.isnan(values).any(axis=1)
    x, y = np.hsplit(values[complete], [count])
    rows = sample.noting(None)[complete]
    return rows.having(np.column_stack([design_matrix(parents, x), y]))


def _noted_rows(
    columns: list[int], parents: Schema, place: int, is_exposed: bool, sample: Sample
) -> Sample:
    """The same for a response with notes, which is NaN in a range. Any exposure ends the design.

    A row that was never at risk says nothing, and is left out.
    """
    assert sample.notes is not None
    notes = sample.notes[:, place]
    is_ranged = is_range(notes)
    x = sample.values[:, columns[:-1]]
    y = np.where(is_ranged, np.nan, sample.values[:, columns[-1]])
    is_at_risk = (notes[:, UPPER] > notes[:, ENTRY]) & (notes[:, EXPOSURE] > 0)
    kept = ~np.isnan(x).any(axis=1) & (is_ranged | ~np.isnan(y)) & is_at_risk
    exposure = [notes[kept, EXPOSURE]] if is_exposed else []
    values = np.column_stack([design_matrix(parents, x[kept]), *exposure, y[kept]])
    return sample.noting(notes)[kept].having(values)


@contextmanager
def _naming(name: Hashable) -> Iterator[None]:
    try:
        with trusting_matmul():
            yield
    except DataError as error:
        raise DataError(f"Node {name!r}: {error}") from None


@dataclass(frozen=True, eq=False)
class NodeTask:
    """One node of a table's graph. `inputs` and `outputs` are positions of columns.

    Attributes:
        may_be_exact: Whether an exact relation will do in place of a distribution.
        rivals: The parents that switch the node off, if it is one of a set of flags.
    """

    name: Hashable
    schema: Schema
    inputs: list[int]
    outputs: list[int]
    options: KCEF | None = None
    may_be_exact: bool = True
    rivals: Rivals | None = None

    @classmethod
    def of(cls, schema: Schema, dag: Dag, index: int, options: KCEF | None = None) -> "NodeTask":
        columns = dict(zip(dag.nodes, dag.columns, strict=True))
        position = {column: k for k, column in enumerate(schema.names)}
        inputs = [position[column] for parent in dag.parents[index] for column in columns[parent]]
        outputs = [position[column] for column in dag.columns[index]]
        return cls(dag.nodes[index], schema, inputs, outputs, options)

    @property
    def family(self) -> list[int]:
        return self.inputs + self.outputs

    def _columns(self, positions: list[int]) -> Schema:
        return Schema(tuple(self.schema.columns[k] for k in positions))

    def rows(self, table: Rows) -> Rows:
        """Those that are complete for the node and its parents."""
        parents = self._columns(self.inputs)
        step = partial(_node_rows, self.family, parents)
        if self._is_noted(table):
            place = self.schema.noted.index(self.outputs[0])
            is_exposed = self.schema.columns[self.outputs[0]].observation.exposure is not None
            step = partial(_noted_rows, self.family, parents, place, is_exposed)
        return replace(table.map(step), memo={})

    def _is_noted(self, table: Rows) -> bool:
        return table.held.notes is not None and self.outputs[0] in self.schema.noted

    def learn(
        self, table: Rows, rng: np.random.Generator
    ) -> tuple[Estimator, Settings, ConditionalLaw]:
        rows, design = self.rows(table), Design.of(*design_groups(self._columns(self.inputs)))
        choose = observed_estimator if self._is_noted(table) else estimator_for
        with _naming(self.name):
            estimator = choose(self._columns(self.outputs), design, self.options or KCEF(), rows)
            if self.rivals and isinstance(estimator, CategoricalEstimator):
                estimator = FlagEstimator(estimator, self.rivals)
            settings = estimator.tune(rows, rng)
            return estimator, settings, estimator.fit(rows, settings)

    def _relation(
        self, table: Rows, rng: np.random.Generator
    ) -> tuple[Estimator, Settings, ConditionalLaw] | None:
        column = self.schema.columns[self.outputs[0]]
        # A time is declared only to keep it, and any other kind to ask for a distribution.
        if (column.declared and not column.clock) or has_fixed_base(self.options or KCEF()):
            return None
        if not (self.may_be_exact and self.inputs and len(self.outputs) == 1):
            return None
        if self._is_noted(table):
            return None
        estimator = RelationEstimator(self.schema, self.inputs, self.outputs[0])
        with _naming(self.name), suppress(NoRelationError):
            found = estimator.tune(table, rng)
            return estimator, found, found.law
        return None

    def _require_rows(self, count: int) -> None:
        if count < MIN_ROWS:
            raise DataError(
                f"Node {self.name!r} is observed in only {count} rows, and needs {MIN_ROWS}. "
                "Leave it out, or fill the missing cells."
            )

    def _row_counts(self, table: Rows, completed: Rows | None, complete: int) -> tuple[int, int]:
        """How many rows a fit learns from as they are, and how many more once `completed`."""
        if completed is None:
            self._require_rows(complete)
            return complete, 0
        used = self.rows(completed).observations()
        observed = replace(self, inputs=[]).rows(table.recorded or table).observations()
        self._require_rows(min(observed, used))
        # Only a sample of a long table is completed.
        sample = table.split(len(completed.held))[0]
        as_they_are = self.rows(Rows(sample)).observations()
        return complete if len(sample) == table.count else as_they_are, used - as_they_are

    def tune_and_fit(
        self, table: Rows, completed: Rows | None, rng: np.random.Generator
    ) -> "TunedNode":
        """Find an exact relation in the table, or fit its rows: as `completed`, if they need it."""
        recorded = table.recorded or table
        count, extra = self.rows(recorded).observations(), 0
        task = self
        if (found := self._relation(recorded, rng)) is None:
            count, extra = self._row_counts(table, completed, count)
            if self.may_be_exact:
                rivals = find_rivals(self.schema, self.inputs, self.outputs[0], recorded)
                task = replace(self, rivals=rivals)
            found = task.learn(completed or table, rng)
        response, parents = self._columns(self.outputs), self._columns(self.inputs)
        report = Report(count, recorded.size - count, np.nan, "", (), extra)
        ranges = rounded_ranges(parents, table.ranges(self.schema, self.inputs))
        options = self.options
        if options and response.columns[0].levels:
            options = None if options.forest else KCEF(forest=False)
        factor = Factor(self.name, response, parents, ranges, found[2], report, options)
        return TunedNode.of(factor, task, *found)


class TunedNode(NamedTuple):
    """A fitted node, with all that is needed to fit it again without tuning."""

    factor: Factor
    task: NodeTask
    estimator: Estimator
    settings: Settings

    @classmethod
    def of(
        cls,
        factor: Factor,
        task: NodeTask,
        estimator: Estimator,
        settings: Settings,
        law: ConditionalLaw,
    ) -> "TunedNode":
        first = np.unique(design_groups(factor.predictors)[0], return_index=True)[1]
        relevance = np.maximum.reduceat(settings.relevance, first[: settings.relevance.size])
        bandwidths = tuple((1 / np.maximum(relevance, 1e-6)).tolist())
        report = replace(
            factor.report, gain=settings.gain, settings=settings.description, bandwidths=bandwidths
        )
        return cls(replace(factor, law=law, report=report), task, estimator, settings)

    def again(self, table: Rows, rng: np.random.Generator | None = None) -> "TunedNode":
        """The node as fitted to other rows, at the same settings unless there is a generator."""
        if rng is not None:
            return self.of(self.factor, self.task, *self.task.learn(table, rng))
        with _naming(self.task.name):
            law = self.estimator.fit(self.task.rows(table), self.settings)
        return self._replace(factor=replace(self.factor, law=law))

    def resampled(self, table: Rows, reweigh: Step, rng: np.random.Generator) -> "TunedNode":
        """The node under a bootstrap's weights.

        A number without parents has no regression to carry them. With few groups its law may be
        little but its base, which sits on the rows' plain mean. So it is tuned again, on rows that
        are repeated in proportion to their new weights.
        """
        task = self.task
        is_base = not (task.inputs or task.outputs[1:] or self.factor.column.levels)
        is_small = table.store is None and len(table.held.starts) <= _FEW_GROUPS
        is_base &= not isinstance(self.estimator, LoneEstimator)
        if not (is_base and is_small) or has_fixed_base(task.options or KCEF()):
            return self.again(table.map(reweigh))
        sample = reweigh(table.held)
        factor = sample.weight / table.held.weight
        copies = np.ceil(_COPIES_A_UNIT_WEIGHT * factor).astype(np.intp)
        shared = replace(sample, weight=sample.weight / copies)
        law = task.learn(Rows(shared[np.arange(len(sample)).repeat(copies)]), rng)[2]
        return self._replace(factor=replace(self.factor, law=law))

    def announce(self) -> None:
        """Give any warning about the fit. A worker's own would be lost."""
        if isinstance(found := self.settings, RelationSettings) and found.broken:
            warn(
                f"Node {self.factor.name!r} is the formula {found.description}, except in "
                f"{found.broken:,} of {found.rows:,} rows. Draws break it as often. Correct those "
                "rows, or declare the column's kind in columns= to learn a distribution instead.",
                DataWarning,
            )

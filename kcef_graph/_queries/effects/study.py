"""A table's treatment and outcome nodes, fitted without each fold in turn."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks, parallel_map, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.dag import build_dag
from kcef_graph._data.observation import Observation
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Table
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.network import Training
from kcef_graph._fit.node import TunedNode
from kcef_graph._fit.plan import FitPlan
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.units import Units
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS
from kcef_graph._laws.protocol import Batch
from kcef_graph._queries.effects.imputing import Imputer, to_impute
from kcef_graph._queries.effects.outcome import Outcome
from kcef_graph._queries.effects.question import Question
from kcef_graph._queries.effects.rates import as_rates

_FOLDS = 5
_REPEATS = 2
"""Two splits leave little of the seed in an estimate."""
_IMPUTATIONS = 8
"""Each has a split of its own."""
_ARM_GROUPS = 100


class Fold(NamedTuple):
    """Held-out rows, and the two nodes as fitted to the others."""

    rows: Array
    treatment: Factor
    outcome: Factor


class Split(NamedTuple):
    """The table and its folds. Any gaps and ranges are filled, but for the outcome's ranges."""

    values: Array
    folds: list[Fold]
    memo: dict[float, Any]
    """What each row counts as, by horizon."""


def _response(intake: Intake, question: Question) -> Outcome:
    position = intake.schema.index(question.outcome)
    column = intake.schema.columns[position]
    if question.horizon is not None:
        return Outcome.passing(column, question.horizon)
    if not column.observation.has_ranges:
        return Outcome.of(column, intake.rows.held.values[:, position], question.level)
    if not question.is_quantile:
        raise DataError(
            f"The outcome {column.name!r} is censored, so the table does not settle its mean. Give "
            f"a horizon= to pass{'' if question.is_dose else ', or a quantile='}."
        )
    return Outcome(column, None, intake.rows.ranges(intake.schema, [position])[:, 0])


@dataclass(frozen=True, eq=False)
class Study:
    """`nodes` are those of the treatment and the outcome, each given the columns `adjusted_for`."""

    frame: pd.DataFrame
    intake: Intake
    imputer: Imputer | None
    nodes: list[TunedNode]
    response: Outcome
    adjusted_for: tuple[Hashable, ...]

    @classmethod
    def of(
        cls,
        data: Table,
        question: Question,
        roles: Roles,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Study":
        order, tuning, imputing = streams(rng, 3)
        pair = (question.treatment, question.outcome)
        frame = training_frame(data, roles, question.kinds)
        per = roles.observations(frame.columns).get(question.outcome, Observation()).exposure
        question.check_summary(per)
        if roles.has("exposure"):
            frame, roles = as_rates(frame, question.outcome, roles)
        covariates, auxiliary = question.columns(frame, roles)
        kinds = question.declared(frame.iloc[roles.marks(frame).rows])
        intake = Intake.of(frame, [*covariates, *pair, *auxiliary], kinds, roles, order)
        sample = intake.rows.held
        outcome = intake.schema.index(question.outcome)
        response = _response(intake, question)._replace(per=per)
        imputer = None
        filled = intake
        if to_impute(intake.schema, sample, outcome).any():
            imputer = Imputer.of(intake, outcome, imputing, n_jobs, progress)
            filled = replace(intake, rows=Rows(sample.having(imputer.filled(sample, imputing))))
        dag = build_dag(nx.DiGraph([*product(covariates, pair), pair]), intake.schema.names)
        plan = FitPlan.over(filled, dag, kept=covariates)
        # Both need a law even where the covariates settle them, which then shows as poor overlap.
        tasks = {k: replace(task, may_be_exact=False) for k, task in plan.tasks.items()}
        training = Training.run(replace(plan, tasks=tasks), plan.network, tuning, n_jobs, progress)
        return cls(frame, intake, imputer, training.nodes, response, tuple(covariates))

    @property
    def schema(self) -> Schema:
        return self.intake.schema

    @property
    def sample(self) -> Sample:
        return self.intake.rows.held

    @cached_property
    def units(self) -> Units:
        return self.intake.units(self.sample)

    @property
    def treatment(self) -> int:
        return self.nodes[0].task.outputs[0]

    @property
    def outcome(self) -> int:
        return self.nodes[1].task.outputs[0]

    def _folds(self, sample: Sample, rng: np.random.Generator) -> Array:
        """Each row's fold. Groups are dealt in the order of their treatment, so folds are alike."""
        sizes = np.diff(sample.starts, append=len(sample))
        treatment = np.add.reduceat(sample.values[:, self.treatment], sample.starts) / sizes
        keys = [rng.random(len(sizes)), treatment]
        if self.intake.cluster is not None:
            keys.append(sample.values[sample.starts, self.intake.cluster])
        rounds = np.tile(np.arange(_FOLDS), (-(-len(sizes) // _FOLDS), 1))
        folds = np.empty(len(sizes), np.intp)
        folds[np.lexsort(keys)] = rng.permuted(rounds, axis=1).ravel()[: len(sizes)]
        return folds.repeat(sizes)

    def _split(self, rng: np.random.Generator) -> Split:
        sample = self.sample
        if self.imputer:
            sample = sample.having(self.imputer.imputed(sample, rng))
        labels = self._folds(sample, rng)
        folds = []
        for label in np.unique(labels):
            factors = (node.again(Rows(sample[labels != label])).factor for node in self.nodes)
            folds.append(Fold(np.flatnonzero(labels == label), *factors))
        return Split(sample.values, folds, {})

    def splits(self, rng: Seed, n_jobs: int | None, progress: bool | None) -> Iterator[Split]:
        tasks = [(stream,) for stream in streams(rng, _IMPUTATIONS if self.imputer else _REPEATS)]
        return parallel_map(
            self._split, tasks, n_jobs=n_jobs, label="Cross-fitting", progress=progress
        )

    def outcomes_by_arm(self, split: Split, codes: Array, rng: np.random.Generator) -> list[Factor]:
        """The outcome's node, tuned on each arm alone; none if an arm has too little for that."""
        task = self.nodes[1].task
        task = replace(task, inputs=[k for k in task.inputs if k != self.treatment])
        sample = self.sample.having(split.values)
        arms = [sample[split.values[:, self.treatment] == code] for code in codes]
        if not task.inputs or min(len(arm.starts) for arm in arms) < _ARM_GROUPS:
            return []
        try:
            return [task.tune_and_fit(Rows(arm), None, rng).factor for arm in arms]
        except DataError:  # nearly all of an arm lies on an atom
            return []

    def recorded(self, rng: np.random.Generator) -> Array:
        """The codes of the user's own rows, in their order, with any gaps filled once."""
        rows = Sample.of(np.empty((len(self.frame), 0)), np.random.default_rng(0))
        rows = rows.reading(self.schema, self.frame)
        values = rows.values
        # A row of weight 0 may hold what the model never saw.
        for column, codes in zip(self.schema.columns, values.T, strict=True):
            codes[column.excludes(codes)] = np.nan
        return self.imputer.filled(rows, rng) if self.imputer else values

    def batches(
        self, node: Factor, values: Array, dose: float | None = None
    ) -> Iterator[tuple[slice, Batch]]:
        """A node at blocks of rows, with the treatment set to `dose` if that is given."""
        positions = [self.schema.index(name) for name in node.parents]
        for block in blocks(len(values), BLOCK_ROWS):
            rows = values[block].copy()
            if dose is not None:
                rows[:, self.treatment] = dose
            yield block, node.batch(rows[:, positions])

"""A table's treatment and outcome nodes, fitted without each fold in turn."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, cast

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.parallel import blocks, parallel_map, single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.dag import build_dag
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Categorical, Kind
from kcef_graph._data.names import listing, locate
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.intake import Intake, observed_graph
from kcef_graph._fit.network import Training
from kcef_graph._fit.plan import FitPlan
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS
from kcef_graph._laws.protocol import Batch
from kcef_graph._queries.effects.adjustment import adjustment_set
from kcef_graph._queries.tables import with_gaps_drawn

_FOLDS, _REPEATS, _IMPUTATIONS = 5, 2, 8
"""Two splits leave little of the seed in an estimate. With gaps, each imputation has its own."""
_POOR_SHARE = 0.02
_ARM_GROUPS = 100


class Fold(NamedTuple):
    """Held-out rows, and the two nodes as fitted to the others."""

    rows: Array
    treatment: Factor
    outcome: Factor


class Split(NamedTuple):
    """The table, with any gaps filled, and its folds."""

    values: Array
    folds: list[Fold]


@dataclass(frozen=True, eq=False)
class Study:
    """The last two nodes of `training` are the treatment and the outcome."""

    frame: pd.DataFrame
    schema: Schema
    training: Training
    adjusted_for: tuple[Hashable, ...]

    @classmethod
    def of(
        cls,
        data: Table,
        graph: Graph,
        pair: tuple[Hashable, Hashable],
        kinds: Kinds,
        roles: Roles,
        labelled: bool,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Study":
        """`labelled` says whether the treatment has a few levels, or is a dose."""
        frame = training_frame(data, roles, kinds)
        graph, observed = observed_graph(frame, graph, kinds, roles)
        covariates = adjustment_set(graph, *pair, observed)
        pieces = frame.iloc[roles.marks(frame).rows]
        declared = {**(kinds or {}), **_treatment_kind(pieces, pair[0], kinds, labelled)}
        order, stream = streams(rng, 2)
        intake = Intake.of(frame, [*covariates, *pair], declared, roles, order)
        (full := nx.DiGraph(combinations([*covariates, *pair], 2))).add_nodes_from(pair)
        gappy = np.isnan(intake.rows.held.values).any()
        dag = build_dag(full, intake.schema.names)
        plan = FitPlan.over(intake, dag, kept=() if gappy else covariates)
        # Both need a law even where the covariates settle them, which then shows as poor overlap.
        tasks = {k: replace(t, may_be_exact=k < len(covariates)) for k, t in plan.tasks.items()}
        training = Training.run(replace(plan, tasks=tasks), plan.network, stream, n_jobs, progress)
        return cls(frame, plan.schema, training, tuple(covariates))

    @property
    def sample(self) -> Sample:
        return self.training.plan.rows.held

    @property
    def treatment(self) -> int:
        return self.training.nodes[-2].task.outputs[0]

    @property
    def outcome(self) -> int:
        return self.training.nodes[-1].task.outputs[0]

    @property
    def gappy(self) -> bool:
        return bool(np.isnan(self.sample.values).any())

    def _split(self, rng: np.random.Generator) -> Split:
        sample, training = self.sample, self.training
        if self.gappy:
            network = training.build(training.replicate(rng))
            sample = sample.having(with_gaps_drawn(network, sample.values, rng, False))
        sizes = np.diff(sample.starts, append=len(sample))
        labels, folds = rng.permutation(np.arange(len(sizes)) % _FOLDS).repeat(sizes), []
        for label in np.unique(labels):
            treatment, outcome = (
                node.again(Rows(sample[labels != label])).factor for node in training.nodes[-2:]
            )
            folds.append(Fold(np.flatnonzero(labels == label), treatment, outcome))
        return Split(sample.values, folds)

    def splits(self, rng: Seed, n_jobs: int | None, progress: bool | None) -> Iterator[Split]:
        tasks = [(stream,) for stream in streams(rng, _IMPUTATIONS if self.gappy else _REPEATS)]
        return parallel_map(
            self._split, tasks, n_jobs=n_jobs, label="Cross-fitting", progress=progress
        )

    def outcomes_by_arm(self, split: Split, codes: Array, rng: np.random.Generator) -> list[Factor]:
        """The outcome's node, tuned on each arm alone; none if an arm has too little for that."""
        task, sample = self.training.nodes[-1].task, self.sample.having(split.values)
        task = replace(task, inputs=[k for k in task.inputs if k != self.treatment])
        arms = [sample[split.values[:, self.treatment] == code] for code in codes]
        if not task.inputs or min(len(arm.starts) for arm in arms) < _ARM_GROUPS:
            return []
        try:
            return [task.tune_and_fit(Rows(arm), None, rng).factor for arm in arms]
        except DataError:  # nearly all of an arm lies on an atom
            return []

    def recorded(self, rng: np.random.Generator) -> Array:
        """The codes of the user's own rows, in their order, with any gaps filled once."""
        values = self.schema.encode(self.frame)
        if self.gappy:
            values[(values < 0) & [bool(c.levels) for c in self.schema.columns]] = np.nan
            values = single_threaded(with_gaps_drawn, self.training.network, values, rng, False)
        return values

    def batches(
        self, node: Factor, values: Array, dose: float | None = None
    ) -> Iterator[tuple[slice, Batch]]:
        """A node at blocks of rows, with the treatment set to `dose` if that is given."""
        positions = [self.schema.index(name) for name in node.parents]
        for block in blocks(len(values), BLOCK_ROWS):
            rows = values[block].copy()
            rows[:, self.treatment] = rows[:, self.treatment] if dose is None else dose
            yield block, node.batch(rows[:, positions])

    def variance(self, influence: Array) -> Array:
        """Of a weighted mean, from each row's influence on it, allowing for the groups."""
        return self.training.plan.units(self.sample).variance(influence)

    def pooled(self, values: Array, variances: Array) -> tuple[Array, Array]:
        """Estimates and standard errors over the splits; by Rubin's rules if there were gaps."""
        between = values.var(axis=0, ddof=1) * (self.gappy + 1 / len(values))
        return values.mean(axis=0), np.sqrt(variances.mean(axis=0) + between)

    def warn_of_overlap(self, poor: Array, values: Array, what: str) -> None:
        if np.average(poor, weights=self.sample.weight) <= _POOR_SHARE:
            return
        places = [
            _place(self.schema[name], values[:, self.schema.index(name)], poor)
            for name in self.adjusted_for
        ]
        where = f", most of all where {max(places)[1]}" if places and not poor.all() else ""
        warn(
            f"Overlap is poor: {poor.sum():,} of {len(poor):,} rows had almost no chance of {what}"
            f"{where}. The estimate rests on extrapolation there, and its interval may be too "
            "short. Leave out the rows that could not have had either treatment.",
            DataWarning,
        )


def _treatment_kind(
    frame: pd.DataFrame, name: Hashable, kinds: Kinds, labelled: bool
) -> dict[Hashable, Kind]:
    own = {name: kinds[name]} if kinds and name in kinds else None
    column = infer_schema(frame, [name], own).columns[0]
    codes = column.encode(frame.iloc[:, locate([name], frame.columns)[name]])
    count = len(np.unique(codes[~np.isnan(codes)]))
    if count < 2:
        raise DataError(f"The treatment {name!r} has one value only, so nothing can be compared.")
    if labelled and not column.levels and count > FEW_VALUES:
        raise DataError(
            f"The treatment {name!r} has {count:,} values. Use kg.dose_response, or group them."
        )
    if not labelled and column.levels:
        raise DataError(
            f"The treatment {name!r} has the levels {listing(column.levels)}. Use kg.effect."
        )
    return {name: Categorical()} if labelled else {}


def _place(column: Column, codes: Array, poor: Array) -> tuple[float, str]:
    """The one level, or side of a cut, that best tells the poor rows from the others."""
    if column.levels:
        sides = [(codes == code, f"is {level!r}") for code, level in enumerate(column.levels)]
    else:
        cuts = np.unique(np.quantile(codes, np.linspace(0.02, 0.98, 25), method="nearest"))
        texts = column.decode(cuts).map(
            lambda cut: f"{cut:.4g}" if isinstance(cut, float) else str(cut)
        )
        sides = [
            (codes >= cut, f"is at least {text}") for cut, text in zip(cuts, texts, strict=True)
        ]
        sides += [
            (codes <= cut, f"is at most {text}") for cut, text in zip(cuts, texts, strict=True)
        ]
    return max(
        (2 * (inside & poor).sum() / (inside.sum() + poor.sum()), f"{column.name!r} {text}")
        for inside, text in sides
    )


class Outcome(NamedTuple):
    """The number that an outcome stands for: itself, or `numbers` for each of its levels."""

    numbers: Array | None
    span: Array

    @staticmethod
    def kinds(declared: Kinds, name: Hashable, level: Hashable | None) -> Kinds:
        """To name a level of a column of codes is to say that they are labels."""
        return declared if level is None else {**(declared or {}), name: Categorical()}

    @classmethod
    def of(cls, study: Study, level: Hashable | None) -> "Outcome":
        column, codes = study.schema.columns[study.outcome], study.sample.values[:, study.outcome]
        span, count = np.array([np.nanmin(codes), np.nanmax(codes)]), len(column.levels)
        if level is not None:
            return cls(1.0 * (np.arange(count) == column.encode(level, strict=True)), span)
        if all(isinstance(value, int | float) for value in column.levels):
            return cls(np.array(column.levels, dtype=float) if count else None, span)
        if count > 2:
            raise DataError(
                f"The outcome {column.name!r} has the levels {listing(column.levels)}, and no "
                "mean. Choose one with level=, for the effect on its probability."
            )
        return cls(np.arange(count) + 0.0, span)

    def observed(self, codes: Array) -> Array:
        return codes if self.numbers is None else self.numbers[codes.astype(np.intp)]

    def _chances(self, batch: Batch) -> Array:
        rows, levels = np.arange(batch.size), range(len(cast(Array, self.numbers)))
        return np.exp([batch.logpdf(np.full(batch.size, code + 0.0), rows) for code in levels])

    def mean(self, batch: Batch) -> Array:
        if self.numbers is not None:
            return np.asarray(self.numbers @ self._chances(batch))
        return np.asarray(np.clip(batch.moments()[0], *self.span))

    def cdf(self, batch: Batch, value: float) -> Array:
        if self.numbers is not None:
            return np.asarray((self.numbers <= value) @ self._chances(batch))
        return batch.cdf(np.full(batch.size, value), np.arange(batch.size))

"""Multiple imputation of a study's gaps, from every column of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._data.dag import build_dag
from kcef_graph._data.observation import is_range
from kcef_graph._data.schema import Schema
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.network import Training
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import FitPlan
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.inputs import noted_ends
from kcef_graph._laws.network import Network
from kcef_graph._queries.tables import with_gaps_drawn
from kcef_graph._sampling.joint.evidence import Evidence

_SKEWED = 0.75


def _with_options(task: NodeTask, rows: Rows) -> NodeTask:
    """Without a warp, unless the errors of a straight line are skewed too.

    Dropout skews the values that are left. A warp would straighten that, and then bend the trend
    just where the gaps lie.
    """
    column = task.schema.columns[task.outputs[0]]
    if not task.inputs or column.levels or column.observation.has_ranges:
        return task
    sample = task.rows(rows).split()[0]
    if len(sample) < 2 * sample.values.shape[1]:
        return task
    design = np.column_stack([np.ones(len(sample)), sample.x])
    errors = sample.y - design @ np.linalg.lstsq(design, sample.y)[0]
    is_skewed = abs(np.mean(errors**3)) > _SKEWED * errors.std() ** 3
    return task if is_skewed else replace(task, options=KCEF(warp=False))


def to_impute(schema: Schema, sample: Sample, outcome: int) -> Array:
    """All blanks and ranges but the outcome's ranges, which the estimate itself allows for."""
    unknown = np.isnan(sample.values)
    if sample.notes is not None and outcome in schema.noted:
        unknown[:, outcome] &= ~is_range(sample.notes[:, schema.noted.index(outcome)])
    return np.asarray(unknown)


@dataclass(frozen=True, eq=False)
class Imputer:
    """A node for each column with gaps, given all that have fewer.

    That order assumes no independence, and needs no EM where rows only drop out. A censored
    outcome comes last, since its censoring may depend on any other column.
    """

    training: Training
    outcome: int

    @classmethod
    def of(
        cls,
        intake: Intake,
        outcome: int,
        rng: np.random.Generator,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Imputer":
        names = intake.schema.names
        gaps = np.isnan(intake.rows.held.values).sum(axis=0)
        if intake.schema.columns[outcome].observation.has_ranges:
            gaps[outcome] = gaps.max() + 1
        order = [names[k] for k in np.argsort(gaps, kind="stable")]
        complete = int(np.count_nonzero(gaps == 0))
        graph = nx.empty_graph(order, nx.DiGraph)
        for k in range(complete, len(order)):
            graph.add_edges_from((parent, order[k]) for parent in order[:k])
        plan = FitPlan.over(intake, build_dag(graph, names))
        tasks = {k: _with_options(task, plan.rows) for k, task in plan.tasks.items()}
        training = Training.run(replace(plan, tasks=tasks), plan.network, rng, n_jobs, progress)
        # The complete columns come first and are never drawn, so no replicate need fit them again.
        roots = [node.factor for node in training.nodes[:complete]]

        def build(factors: Sequence[Factor]) -> Network:
            return plan.network([*roots, *factors])

        return cls(replace(training, nodes=training.nodes[complete:], build=build), outcome)

    def _drawn(self, network: Network, sample: Sample, rng: np.random.Generator) -> Array:
        noted = () if sample.notes is None else sample.notes.swapaxes(0, 1)
        notes = dict(zip(network.schema.noted, noted, strict=True))
        evidence = Evidence(*noted_ends(network, sample.values, notes)[1:])
        drawn = with_gaps_drawn(network, evidence, rng, False)
        return np.where(to_impute(network.schema, sample, self.outcome), drawn, sample.values)

    def filled(self, sample: Sample, rng: np.random.Generator) -> Array:
        """Under the fit itself."""
        return single_threaded(self._drawn, self.training.network, sample, rng)

    def imputed(self, sample: Sample, rng: np.random.Generator) -> Array:
        """Under a replicate of the fit, so that imputations differ by its uncertainty too."""
        return self._drawn(self.training.build(self.training.replicate(rng)), sample, rng)

"""Multiple imputation of a study's gaps, from every column of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._data.dag import build_dag
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.network import Training
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import FitPlan
from kcef_graph._fit.rows import Rows
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._queries.tables import with_gaps_drawn

_SKEWED = 0.75


def _with_options(task: NodeTask, rows: Rows) -> NodeTask:
    """Without a warp, unless the errors of a straight line are skewed too.

    Dropout skews the values that are left. A warp would straighten that, and then bend the trend
    just where the gaps lie.
    """
    if not task.inputs or task.schema.columns[task.outputs[0]].levels:
        return task
    sample = task.rows(rows).split()[0]
    if len(sample) < 2 * sample.values.shape[1]:
        return task
    design = np.column_stack([np.ones(len(sample)), sample.x])
    errors = sample.y - design @ np.linalg.lstsq(design, sample.y)[0]
    is_skewed = abs(np.mean(errors**3)) > _SKEWED * errors.std() ** 3
    return task if is_skewed else replace(task, options=KCEF(warp=False))


@dataclass(frozen=True, eq=False)
class Imputer:
    """A node for each column with gaps, given all that have fewer.

    That order assumes no independence, and needs no EM where rows only drop out.
    """

    training: Training

    @classmethod
    def of(
        cls, intake: Intake, rng: np.random.Generator, n_jobs: int | None, progress: bool | None
    ) -> "Imputer":
        names = intake.schema.names
        gaps = np.isnan(intake.rows.held.values).sum(axis=0)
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

        return cls(replace(training, nodes=training.nodes[complete:], build=build))

    def filled(self, values: Array, rng: np.random.Generator) -> Array:
        """Under the fit itself."""
        return single_threaded(with_gaps_drawn, self.training.network, values, rng, False)

    def imputed(self, values: Array, rng: np.random.Generator) -> Array:
        """Under a replicate of the fit, so that imputations differ by its uncertainty too."""
        network = self.training.build(self.training.replicate(rng))
        return with_gaps_drawn(network, values, rng, False)

"""Fitting every node of a graph to a table, by Monte Carlo EM where it has gaps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kcef_graph._common.parallel import parallel_map, progress_bar, single_threaded, streams
from kcef_graph._fit.gaps import Gaps
from kcef_graph._fit.node import NodeTask, TunedNode
from kcef_graph._fit.plan import FitPlan
from kcef_graph._fit.rows import Rows
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network

_COMPLETIONS = 3
"""Of each row, in the one round of EM that the first filling needs."""
_REPLICATE_ROUNDS = (2, 2, 3)
"""The completions in each round. Each carries a replicate's weights further into them."""


@dataclass(frozen=True, eq=False)
class Training:
    """Fitted nodes, with all that is needed to fit them again. `build` makes them a network."""

    plan: FitPlan
    nodes: list[TunedNode]
    gaps: Gaps | None
    build: Callable[[Sequence[Factor]], Network]

    @classmethod
    def run(
        cls,
        plan: FitPlan,
        build: Callable[[Sequence[Factor]], Network],
        rng: np.random.Generator,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Training":
        """Each node has a random stream of its own, so the workers never change a result."""
        tasks = plan.tasks
        *own, shared = streams(rng, max(tasks, default=0) + 2)
        n_jobs = 1 if plan.rows.store else n_jobs  # a store has workers of its own
        gaps = single_threaded(Gaps.of, list(tasks.values()), plan.rows, shared) if tasks else None
        # Later nodes tend to have more parents, and workers finish together if those start first.
        work = [(task, plan.rows, _completed(gaps, task), own[k]) for k, task in tasks.items()]
        nodes = parallel_map(
            NodeTask.tune_and_fit, work[::-1], n_jobs=n_jobs, label="Fitting", progress=progress
        )
        training = cls(plan, list(nodes)[::-1], gaps, build)
        if gaps and training._affected:
            with progress_bar("Learning from incomplete rows", 2, progress) as bar:
                training = single_threaded(training._restarted, shared, n_jobs)
                bar.update()
                training = single_threaded(training._round, shared, n_jobs)
                bar.update()
            gaps.warn_if_undetermined([training.nodes[k].task for k in training._affected])
        for node in training.nodes:
            node.announce()
        return training

    @property
    def network(self) -> Network:
        return self.build([node.factor for node in self.nodes])

    @property
    def _affected(self) -> list[int]:
        return [k for k, node in enumerate(self.nodes) if node.factor.report.completed]

    def _restarted(self, rng: np.random.Generator, n_jobs: int | None) -> "Training":
        """With each node that the first filling misleads tuned again, on its complete rows."""
        assert self.gaps
        misled = [k for k in self._affected[::-1] if self.gaps.misleads(self.nodes[k])]
        rows, own = Rows(self.gaps.sample), streams(rng, len(misled))
        work = {k: (rows, stream) for k, stream in zip(misled, own, strict=True)}
        return self._again(work, n_jobs)

    def _again(self, work: Mapping[int, tuple[Any, ...]], n_jobs: int | None) -> "Training":
        """`work` holds the arguments of `TunedNode.again`, for the nodes that change."""
        tasks = [(self.nodes[k], *arguments) for k, arguments in work.items()]
        new = dict(zip(work, parallel_map(TunedNode.again, tasks, n_jobs=n_jobs), strict=True))
        return replace(self, nodes=[new.get(k, node) for k, node in enumerate(self.nodes)])

    def _round(self, rng: np.random.Generator, n_jobs: int | None) -> "Training":
        """One round of EM. The nodes keep their settings."""
        assert self.gaps
        gaps = self.gaps.redrawn(self.network, _COMPLETIONS, rng)
        work = {k: (gaps.rows_for(self.nodes[k].task),) for k in self._affected[::-1]}
        return replace(self._again(work, n_jobs), gaps=gaps)

    def _resampled(
        self, tables: Mapping[int, Rows], salt: int, rng: np.random.Generator
    ) -> "Training":
        nodes = list(self.nodes)
        for k, rows in tables.items():
            nodes[k] = nodes[k].resampled(rows, self.plan.resampling(nodes[k].task, salt), rng)
        return replace(self, nodes=nodes)

    def replicate(self, rng: np.random.Generator) -> list[Factor]:
        """The nodes as fitted under random weights."""
        salt = int(rng.integers(2**63))
        affected = self._affected
        whole = {k: self.plan.rows for k in range(len(self.nodes)) if k not in affected}
        training = self._resampled(whole, salt, rng)
        for draws in _REPLICATE_ROUNDS if affected else ():
            assert self.gaps
            gaps = self.gaps.redrawn(training.network, draws, rng)
            completed = {k: gaps.rows_for(self.nodes[k].task) for k in affected}
            training = training._resampled(completed, salt, rng)
        return [node.factor for node in training.nodes]


def _completed(gaps: Gaps | None, task: NodeTask) -> Rows | None:
    return gaps.rows_for(task) if gaps and gaps.completed(task).any() else None

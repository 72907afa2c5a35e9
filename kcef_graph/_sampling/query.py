"""Drawing whole rows, under interventions and evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._numerics.hmc.transition import RECORD, no_records
from kcef_graph._sampling.ancestral import Run, complete, exact_sampler
from kcef_graph._sampling.checks import CHECKED, WATCHED_ROWS, draw_faults, warn_of
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior import choice, ensemble
from kcef_graph._sampling.posterior.choice import Draws
from kcef_graph._sampling.posterior.imputing import draw_latent
from kcef_graph._sampling.samplers import Emcee, NodeSampler, Sampler, node_sampler
from kcef_graph._sampling.shared import require_room, rows_at

_MOST_SHARED_DRAWS = 500
"""For more draws than this, each case of a table repays a proposal of its own."""


class ChainRun(NamedTuple):
    """Rows, chain after chain, and how each node got its values.

    A node's method is "ancestral", "chain" (a Markov chain on the joint) or "given".
    """

    run: Run
    chains: int
    methods: list[str]
    joint_records: Array
    unreached: float


class SharedRun(NamedTuple):
    """Chains on unknowns that rows share, and `copies` of the `rows` that have any of their own.

    The copies have the shape (rows, draws, columns), chain after chain.
    """

    joint: Joint
    found: Draws
    rows: Array
    copies: Array


@dataclass(frozen=True, eq=False)
class Query:
    """Evidence's ancestors come from their posterior, and the rest follow ancestrally."""

    network: Network
    evidence: Evidence
    sampler: Sampler | None
    n_jobs: int | None
    progress: bool | None

    @cached_property
    def _joint(self) -> Joint:
        shared = self.evidence.shared
        wanted = self.evidence.informative if shared is None else shared
        return Joint.of(self.network, self.evidence, wanted)

    @property
    def node_sampler(self) -> NodeSampler:
        """After a posterior, the default is exact quantiles, which need no check of their own."""
        if self.sampler is None and self._joint.latent.any():
            return exact_sampler(self.network)
        return HMC() if isinstance(self.sampler, Emcee) else node_sampler(self.sampler)

    @property
    def _chain_settings(self) -> HMC:
        return sampler if isinstance(sampler := self.node_sampler, HMC) else HMC()

    def _complete(
        self, known: Array, watched: int, record: np.dtype[np.void], rng: np.random.Generator
    ) -> Run:
        network = self.network
        run = complete(
            network,
            known,
            self.node_sampler,
            rng,
            watched=watched,
            record=record,
            n_jobs=self.n_jobs,
            progress=self.progress,
        )
        if acted := [index for index, _ in network.policies]:
            # Natural draws leave the range now and then; only what a policy pushed out is news.
            drawn, natural = run.matrix[:watched], run.natural
            pushed = (drawn != natural) & (np.clip(natural, *network.ranges) == natural)
            network.warn_extrapolation(acted, np.where(pushed, drawn, np.nan))
        return run

    def _posterior_values(self, size: int, rng: np.random.Generator) -> tuple[Joint, Array]:
        joint, values = self._joint, np.empty((size, self._joint.width))
        if size and isinstance(self.sampler, Emcee):
            function = ensemble.LogProb(self.network, self.evidence)
            joint, values = ensemble.sample(function, self.sampler, size, rng, self.progress)
        elif size and joint.latent.any():
            values = choice.sample(joint, self._chain_settings, size, rng, self.progress)
        return joint, values

    def _posterior_draws(self, size: int, rng: np.random.Generator) -> Array:
        joint, values = self._posterior_values(size, rng)
        return np.asarray(joint.matrix(values[None])[0])

    def _shared_draws(self, size: int, rng: np.random.Generator) -> Array:
        require_room(size * self.evidence.lower.size)
        joint, values = self._posterior_values(size, rng)
        matrix = rows_at(joint, values, np.arange(len(self.evidence)), rng)
        return matrix.reshape(-1, matrix.shape[2])

    def _posterior_chains(
        self, chains: int, draws: int, rng: np.random.Generator
    ) -> tuple[Joint, Draws]:
        sizes = (chains, draws, rng, self.progress)
        if isinstance(self.sampler, Emcee):
            return ensemble.run_chains(
                ensemble.LogProb(self.network, self.evidence), self.sampler, *sizes
            )
        if self._joint.latent.any():
            return self._joint, choice.run_chains(self._joint, self._chain_settings, *sizes)
        return self._joint, Draws(np.empty((chains, draws, 1)), no_records((chains, draws)))

    def _draws_by_case(self, size: int, rng: np.random.Generator) -> Array:
        known = self.evidence.known
        if isinstance(self.sampler, Emcee):
            raise ValueError("kg.Emcee() takes one case of evidence. Use kg.HMC() for a table.")
        if size > _MOST_SHARED_DRAWS and len(known):
            cases = (
                replace(self, evidence=self.evidence.take(slice(k, k + 1)))
                for k in range(len(known))
            )
            return np.vstack([Query._posterior_draws(case, size, rng) for case in cases])
        if not size * len(known):
            return known[:0]
        drawn = draw_latent(self.network, self.evidence, size, "sample", rng, self.progress)
        return drawn.reshape(-1, known.shape[1])

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """`size` rows for each case of the evidence, one case after another."""
        posterior = self._posterior_draws if len(self.evidence) == 1 else self._draws_by_case
        if self.evidence.shared is not None:
            posterior = self._shared_draws
        known = single_threaded(posterior, size, rng)
        run, faults = self._complete(known, WATCHED_ROWS, CHECKED, rng), {}
        for k, (node, inputs) in enumerate(
            zip(self.network.nodes, self.network.inputs, strict=True)
        ):
            parents = run.matrix[:WATCHED_ROWS, inputs]
            faults[node.name] = draw_faults(
                run.records[:, k], run.ranks[:, k], parents, run.rank_errors[k]
            )
        warn_of(faults)
        return run.matrix

    def shared_chains(self, chains: int, draws: int, rng: np.random.Generator) -> SharedRun:
        shared = np.asarray(self.evidence.shared)
        require_room(chains * draws * len(self.evidence))
        joint, found = single_threaded(self._posterior_chains, chains, draws, rng)
        values = found.values.reshape(chains * draws, -1)
        rows = np.flatnonzero(~self.evidence.observed[:, ~shared].all(axis=1))
        known = single_threaded(rows_at, joint, values, rows, rng)
        matrix = complete(
            self.network,
            known.reshape(-1, len(shared)),
            exact_sampler(self.network),
            rng,
            n_jobs=self.n_jobs,
            progress=self.progress,
        ).matrix
        return SharedRun(joint, found, rows, matrix.reshape(known.shape))

    def sample_chains(self, chains: int, draws: int, rng: np.random.Generator) -> ChainRun:
        joint, found = single_threaded(self._posterior_chains, chains, draws, rng)
        known = joint.matrix(found.values.reshape(1, chains * draws, -1))[0]
        observed = self.evidence.observed[0]
        methods = [
            "given"
            if observed[own].all()
            else "ancestral"
            if np.isnan(known[0, own]).any()
            else "chain"
            for own in self.network.own
        ]
        run = self._complete(known, len(known), RECORD, rng)
        return ChainRun(run, chains, methods, found.records.ravel(), found.unreached)

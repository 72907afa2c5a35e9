"""Drawing whole rows, under interventions and evidence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling import ensemble
from kcef_graph._sampling.ancestral import Run, complete
from kcef_graph._sampling.checks import CHECKED, WATCHED_ROWS, draw_faults, warn_of
from kcef_graph._sampling.evidence import Evidence
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.hmc.transition import RECORD
from kcef_graph._sampling.posterior import Posterior
from kcef_graph._sampling.samplers import Emcee, NodeSampler, Sampler, no_records, node_sampler


class ChainRun(NamedTuple):
    """Rows, chain after chain, and how each node got its values.

    A node's method is "ancestral", "chain" (a Markov chain on the joint) or "given".
    """

    run: Run
    chains: int
    methods: list[str]
    joint_records: Array


@dataclass(frozen=True, eq=False)
class Query:
    """Evidence's ancestors come from their posterior, and the rest follow ancestrally."""

    network: Network
    evidence: Evidence
    sampler: Sampler | None
    n_jobs: int | None
    progress: bool | None

    @property
    def node_sampler(self) -> NodeSampler:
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

    def _repeated(self, size: int) -> Array:
        return np.broadcast_to(self.evidence.known, (size, len(self.network.schema.columns)))

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        network, posterior, known = (
            self.network,
            Posterior(self.network, self.evidence),
            self._repeated(size),
        )
        if size and isinstance(self.sampler, Emcee):
            known = single_threaded(
                ensemble.sample, network, self.evidence, self.sampler, size, rng, self.progress
            )
        elif size and posterior.latent.any():
            known = single_threaded(
                posterior.sample, size, self._chain_settings, rng, self.progress
            )
        run = self._complete(known, WATCHED_ROWS, CHECKED, rng)
        watched = run.matrix[:WATCHED_ROWS]
        warn_of(
            {
                node.name: draw_faults(
                    run.records[:, k],
                    run.ranks[:, k],
                    watched[:, network.inputs[k]],
                    run.rank_errors[k],
                )
                for k, node in enumerate(network.nodes)
            }
        )
        return run.matrix

    def sample_chains(self, chains: int, draws: int, rng: np.random.Generator) -> ChainRun:
        network, posterior = self.network, Posterior(self.network, self.evidence)
        known, records = self._repeated(chains * draws), no_records(chains * draws)
        if isinstance(self.sampler, Emcee):
            known = single_threaded(
                ensemble.chains,
                network,
                self.evidence,
                self.sampler,
                chains,
                draws,
                rng,
                self.progress,
            )
        elif posterior.latent.any():
            known, records = single_threaded(
                posterior.chains, chains, draws, self._chain_settings, rng, self.progress
            )
        observed = self.evidence.observed[0]
        methods = [
            "given"
            if observed[own].all()
            else "ancestral"
            if np.isnan(known[0, own]).any()
            else "chain"
            for own in network.own
        ]
        return ChainRun(self._complete(known, len(known), RECORD, rng), chains, methods, records)

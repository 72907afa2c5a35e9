"""Draws of the cells that evidence bears on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.evidence import Evidence
from kcef_graph._sampling.hmc.joint import run_chains
from kcef_graph._sampling.hmc.population import anneal
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.hmc.weights import normalised, resample
from kcef_graph._sampling.weighting import Particles, latent_cells, weigh

_PILOT = 2048
_BLOCK = 16_384
_CHAIN_COST = (20_000, 10)
"""What Markov chains cost, in particles: to start them, and for each draw."""
_CHAINS = 64


class Chains(NamedTuple):
    """Rows with their relevant cells filled, chain after chain, and each row's record."""

    matrix: Array
    records: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior under one row of evidence, in the normal scores of latent cells' ranks."""

    network: Network
    evidence: Evidence

    @cached_property
    def latent(self) -> Array:
        return np.asarray(latent_cells(self.network, self.evidence)[0])

    def _particles(self, scores: Array) -> tuple[Array, Array]:
        parts: list[Particles] = [
            weigh(self.network, self.evidence, special.ndtr(scores[None, block]))
            for block in blocks(len(scores), _BLOCK)
        ]
        logs = np.concatenate([part.factors.sum(axis=1) for part in parts])
        return np.concatenate([part.matrix for part in parts]), logs

    def _log_likelihood(self, scores: Array) -> Array:
        return self._particles(scores)[1]

    def _pilot(self, rng: np.random.Generator) -> tuple[Array, Array]:
        scores = rng.standard_normal((_PILOT, self.latent.sum()))
        logs = self._log_likelihood(scores)
        if not np.isfinite(logs).any():
            informative = self.evidence.informative[0]
            names = [
                c.name
                for c, used in zip(self.network.schema.columns, informative, strict=True)
                if used
            ]
            raise DataError(
                f"The evidence on {names} has probability zero, or too close to it. Loosen it."
            )
        return scores, logs

    def _run(
        self,
        pilot: tuple[Array, Array],
        settings: HMC,
        shape: tuple[int, int],
        rng: np.random.Generator,
        progress: bool | None,
    ) -> Chains:
        with progress_bar("Conditioning", shape[1], progress) as bar:
            particles, arrived = anneal(self._log_likelihood, *pilot, rng)
            if not arrived:
                warn(
                    "The evidence is too far from the model for its posterior to be found.",
                    SamplingWarning,
                )
            steps = []
            for step in run_chains(settings, self._log_likelihood, particles, *shape, rng):
                steps.append(step)
                bar.update()
        scores, records = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
        return Chains(self._particles(scores.reshape(-1, scores.shape[2]))[0], records.ravel())

    def chains(
        self,
        chains: int,
        draws: int,
        settings: HMC,
        rng: np.random.Generator,
        progress: bool | None,
    ) -> Chains:
        return self._run(self._pilot(rng), settings, (chains, draws), rng, progress)

    def sample(
        self, size: int, settings: HMC, rng: np.random.Generator, progress: bool | None
    ) -> Array:
        """Importance resampling where it is efficient, and short parallel chains elsewhere."""
        pilot = self._pilot(rng)
        efficiency = float(normalised(pilot[1])[1]) / _PILOT
        # Twice the effective size needed keeps repeated rows rare; equal weights need no spare.
        wanted = size if efficiency > 1 - 1e-9 else int(2 * max(size, 100) / efficiency)
        if wanted <= _CHAIN_COST[0] + _CHAIN_COST[1] * size:
            matrix, logs = self._particles(rng.standard_normal((wanted, self.latent.sum())))
            weights, effective = normalised(logs)
            if effective >= wanted * efficiency / 4:
                return np.asarray(matrix[resample(weights, size, rng)])
        draws = max(-(-size // _CHAINS), 8)
        matrix = self._run(pilot, settings, (_CHAINS, draws), rng, progress).matrix
        by_chain = matrix.reshape(_CHAINS, draws, -1)
        warn_if_stuck(by_chain[:, :, self.latent], size, "kg.HMC(transitions=30)")
        return np.asarray(rng.permutation(by_chain.swapaxes(0, 1).reshape(len(matrix), -1)[:size]))


def warn_if_stuck(chains: Array, size: int, remedy: str) -> None:
    """Warn if many short chains, (chains, draws, columns), are worth under a fifth of `size`."""
    high = chains > np.median(chains, axis=(0, 1))
    total, between = high.var(axis=(0, 1)), high.mean(axis=1).var(axis=0)
    effective = len(chains) * np.min(total[between > 0] / between[between > 0], initial=np.inf)
    if effective < size / 5 or effective < 1.25 * len(chains):
        warn(
            f"The Markov chains mixed slowly: these {size:,} draws are worth about "
            f"{effective:,.0f} independent ones. Use {remedy}, or "
            "model.sample_chains to look at them.",
            SamplingWarning,
        )

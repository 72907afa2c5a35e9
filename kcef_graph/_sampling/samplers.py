"""The samplers that a user can choose, and one draw per row of a batch."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from kcef_graph._common.errors import check_count
from kcef_graph._common.types import Array
from kcef_graph._laws.component import ComponentBatch
from kcef_graph._laws.parametric import NormalScore
from kcef_graph._laws.protocol import Batch
from kcef_graph._sampling.hmc import sampler as hmc
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.hmc.transition import no_records

EDGE = 1e-14
"""Probabilities are kept this far from 0 and 1, where quantiles are infinite."""


@dataclass(frozen=True)
class InverseCDF:
    """Exact draws for scalar nodes: a row picks one of the averaged KCEFs and inverts its cdf.

    >>> law.sample(1000, sampler=kg.InverseCDF(), rng=0).mean(axis=0).round()
    array([-2.,  2.])
    """


@dataclass(frozen=True, kw_only=True)
class Emcee:
    """emcee's ensemble sampler on the joint density or a posterior, with moves that cross modes.

    Args:
        walkers: The size of the ensemble. `None` is at least 64, and four per free column.
        warmup: Steps that are discarded.
        thin: Steps between kept draws.

    Raises:
        ValueError: A count is too small: there must be at least 4 walkers.

    >>> sampler = kg.Emcee(walkers=200, warmup=10, thin=3)
    >>> round(model.sample(200, given={"y": 2}, sampler=sampler, rng=0)["x"].mean())
    1
    """

    walkers: int | None = None
    warmup: int = 200
    thin: int = 10

    def __post_init__(self) -> None:
        check_count("warmup", self.warmup, 0)
        check_count("thin", self.thin, 1)
        if self.walkers is not None:
            check_count("walkers", self.walkers, 4)


NodeSampler: TypeAlias = HMC | InverseCDF
Sampler: TypeAlias = HMC | InverseCDF | Emcee


def node_sampler(sampler: object) -> NodeSampler:
    """The sampler for one node at a time; HMC if none is given."""
    if isinstance(sampler, Emcee):
        raise ValueError(
            "kg.Emcee() samples a whole model, since its walkers share one target. Use it in "
            "model.sample, or use kg.HMC() or kg.InverseCDF() here."
        )
    if not isinstance(sampler, HMC | InverseCDF | None):
        raise TypeError(
            f"sampler must be kg.HMC(), kg.InverseCDF() or kg.Emcee(), not {sampler!r}."
        )
    return sampler or HMC()


class Draws(NamedTuple):
    """One draw per row. Rows that needed no HMC have NaN records and ranks."""

    values: Array
    records: Array
    ranks: Array
    rank_error: float


def draw(batch: Batch, sampler: NodeSampler, rng: np.random.Generator) -> Draws:
    records, ranks = no_records(batch.size), np.full(batch.size, np.nan)
    values, strata = batch.split(rng)
    for rows, target, decode, _ in strata:
        if isinstance(sampler, HMC):
            position, records[rows] = hmc.draw(sampler, target, rng)
            ranks[rows] = target.rank(position)
        elif isinstance(target, ComponentBatch | NormalScore):
            position = target.position_at(rng.uniform(EDGE, 1 - EDGE, len(rows)))
        else:
            raise ValueError("kg.InverseCDF() needs scalar nodes. Use kg.HMC() for a vector node.")
        values[rows] = decode(position, np.arange(len(rows)))
    return Draws(
        values, records, ranks, max((stratum.rank_error for stratum in strata), default=0.0)
    )


def fixed_parent_chains(
    batch: Batch, sampler: HMC, chains: int, length: int, rng: np.random.Generator
) -> Array:
    """Values and energies of real chains at each row that needs HMC, as (2, chains, length, rows).

    They start at the extremes and quantiles of a set of draws, so that they begin in different
    modes. A vector node is followed through the mean of its columns.
    """
    sites = [np.empty((2, chains, length, 0))]
    for rows, target, decode, _ in batch.split(rng)[1]:
        own = np.arange(len(rows))
        pool = target.take(np.repeat(own, 64)).start(rng).reshape(len(own), 64, -1)
        picks = np.argsort(pool[:, :, 0], axis=1)[:, np.linspace(1, 62, chains).astype(int)]
        start = pool[own[:, None], picks].reshape(len(own) * chains, -1)
        settings = hmc.adapted(sampler, target, rng)
        run = hmc.chain(settings, target.take(np.repeat(own, chains)), rng, start)
        steps = list(islice(run, length // 10, length // 10 + length))
        path, records = map(np.concatenate, zip(*steps, strict=True))
        values = decode(path, np.tile(np.repeat(own, chains), length)).mean(axis=1)
        both = np.array([values, records["energy"]]).reshape(2, length, len(own), chains)
        sites.append(both.transpose(0, 3, 1, 2))
    return np.concatenate(sites, axis=3)

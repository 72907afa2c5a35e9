"""The samplers that a user can choose, and one draw per row of a batch."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kcef_graph._common.errors import check_count
from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch, Draws, Moves
from kcef_graph._sampling.hmc import HMC, adapted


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


def moves_for(sampler: NodeSampler, batch: Batch, rng: np.random.Generator) -> Moves | None:
    """What `Batch.draw` needs, for this batch and for others like it."""
    return adapted(sampler, batch, rng) if isinstance(sampler, HMC) else None


def draw(batch: Batch, sampler: NodeSampler, rng: np.random.Generator) -> Draws:
    """One draw for each row."""
    return batch.draw(np.arange(batch.size), moves_for(sampler, batch, rng), rng)


def fixed_parent_chains(
    batch: Batch, sampler: HMC, chains: int, length: int, rng: np.random.Generator
) -> Array:
    """Values and energies of real chains at each row that needs HMC, as (2, chains, length, rows).

    They start far apart, and so in different modes. A vector node is followed through the mean of
    its columns.
    """
    skipped = length // 10
    moves = adapted(sampler, batch, rng)._replace(
        transitions=1, chains=chains, draws=skipped + length
    )
    drawn = batch.draw(np.arange(batch.size), moves, rng)
    both = np.array([drawn.values.mean(axis=1), drawn.records["energy"]])
    both = both.reshape(2, batch.size, chains, -1)[..., skipped:]
    return np.asarray(both[:, ~np.isnan(both[1, :, 0, 0])].transpose(0, 2, 3, 1))

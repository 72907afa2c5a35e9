"""Weighted rows under one case of evidence, from which questions are answered."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.frames import aligned
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Schema
from kcef_graph._laws.network import Network
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence, latent_cells
from kcef_graph._sampling.posterior import choice
from kcef_graph._sampling.posterior.search import Posterior, is_summable
from kcef_graph._sampling.weights import normalised

DRAWS, LEAST_DRAWS = 20_000, 500
LEAST_EFFECTIVE = 100
"""With fewer effective draws than this, a standard error is itself too rough to trust."""
_MOST_SPARE = 10
_RECHECKED_ROWS = 7
_CHAIN_SHARE = 0.2
"""A draw of a Markov chain costs many weighted ones, so chains make this share of those asked."""


@dataclass(frozen=True, eq=False)
class Weighted:
    """The rows that have weight, out of `count` independent ones or, if `exact`, of all there are.

    The weights' exponentials sum to the probability or density of the evidence. Rows from
    Markov chains have equal weights instead, and the number of their `chains`.
    """

    matrix: Array
    log_weights: Array
    count: int
    exact: bool
    adapted: bool = True
    chains: int = 0

    @classmethod
    def of(cls, posterior: Posterior, draws: int, rng: np.random.Generator) -> "Weighted":
        """About `draws` effective rows, unless that would take too many."""
        if exact := posterior.exact:
            values, logs = exact.values[0], exact.log_weights[0]
        elif efficiency := posterior.efficiency:
            values, logs = posterior.draw(int(draws * min(1 / efficiency, _MOST_SPARE)), rng)
            logs = logs - np.log(len(logs))
        else:
            values, logs, _ = posterior.pilot()
        alive = logs > -np.inf
        is_sound = posterior.is_adapted and posterior.unreached <= choice.TOLERATED_UNREACHED
        matrix = posterior.joint.matrix(values[None, alive])[0]
        return cls(matrix, logs[alive], len(logs), bool(exact), is_sound)

    @cached_property
    def weights(self) -> Array:
        return normalised(self.log_weights)[0]

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights)) if len(self.matrix) else 0.0

    @property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights))

    @property
    def total_error(self) -> float:
        """The standard error of the weights' sum, as a share of it."""
        return 0.0 if self.exact else max(1 / self.effective - 1 / self.count, 0.0) ** 0.5

    def mean(self, values: Array) -> tuple[float, float]:
        """The weighted mean, and its standard error by the delta method or between the chains."""
        mean = float(values[0] + self.weights @ (values - values[0]))
        if self.chains:
            means = values.reshape(self.chains, -1).mean(axis=1)
            return mean, float(means.std(ddof=1) / np.sqrt(self.chains))
        return mean, 0.0 if self.exact else float(np.linalg.norm(self.weights * (values - mean)))

    def warn_if_poor(self, what: str, cause: str = "evidence") -> bool:
        poor = not self.exact and (self.effective < LEAST_EFFECTIVE or not self.adapted)
        if poor:
            warn(
                f"This {what} rests on too few effective draws to be trusted, and so does its "
                f"error: the {cause} is very unlikely, or very tight. Loosen it, or raise draws=.",
                SamplingWarning,
            )
        return poor


def _shared_rows(
    network: Network,
    evidence: Evidence,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Weighted:
    """Rows in which the columns that the evidence shares are filled."""
    shared = np.asarray(evidence.shared)
    joint = Joint.of(network, evidence, shared)
    search = choice.searched(joint, rng)
    if not choice.needs_leapfrog(joint, search, is_asked=False):
        return Weighted.of(search, draws, rng)
    values = choice.walk(joint, search, HMC(), int(_CHAIN_SHARE * draws), rng, progress)
    matrix = joint.matrix(values.reshape(1, -1, joint.width))[0]
    count = len(matrix)
    choice.warn_if_stuck(matrix[:, shared].reshape(*values.shape[:2], -1), count, "more draws=")
    return Weighted(matrix, np.full(count, -np.log(count)), count, False, chains=len(values))


def weighted_rows(
    network: Network,
    evidence: Evidence,
    wanted: Array,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None = None,
) -> Weighted:
    """Rows in which the `wanted` columns are filled. Impossible evidence raises."""
    if evidence.shared is not None:
        return _shared_rows(network, evidence, draws, rng, progress)
    if is_summable(everything := Joint.of(network, evidence, wanted)):
        return Weighted.of(Posterior.required(everything, rng), draws, rng)
    # What the evidence does not bear on needs no weights, and so is drawn afterwards.
    if (joint := Joint.of(network, evidence, evidence.informative)).latent.any():
        posterior = Posterior.required(joint, rng)
        found = None if posterior.exact else Weighted.of(posterior, draws, rng)
        if found is None:
            values, logs = posterior.draw(draws, rng)
            matrix = joint.matrix(values[None])[0]
            found = Weighted(matrix, logs - np.log(len(logs)), len(logs), False)
        elif not found.effective:
            raise DataError("The evidence has probability zero, or too close to it. Loosen it.")
    else:
        known = evidence.known.repeat(draws, axis=0)
        found = Weighted(known, np.full(draws, -np.log(draws)), draws, False)
    needed = latent_cells(network, evidence, wanted)[0] | evidence.observed[0]
    known = np.where(needed, found.matrix, 0.0)
    if np.isnan(known).any():
        known = complete(network, known, exact_sampler(network), rng, progress=False).matrix
    matrix = np.where(needed, known, np.nan)
    return Weighted(matrix, found.log_weights, found.count, False, found.adapted)


@dataclass(frozen=True, eq=False)
class RowFunction:
    """A user's function of a frame of draws, as a function of codes.

    Where rows share unknowns, the frame has only the `shared` columns.
    """

    network: Network
    function: Callable[[pd.DataFrame], object]
    shared: Array | None

    def _result(self, matrix: Array) -> tuple[object, pd.Index]:
        if self.shared is None:
            frame = self.network.schema.decode(matrix)
            return self.function(frame), frame.index
        schema = Schema(tuple(compress(self.network.schema.columns, self.shared)))
        frame = schema.decode(matrix[:, self.shared])
        try:
            return self.function(frame), frame.index
        except (KeyError, AttributeError) as error:
            raise DataError(
                f"The function raised {type(error).__name__}: {error}. It gets only the shared "
                f"columns, {listing(schema.names)}. Use model.marginal for a row's own."
            ) from error

    def __call__(self, matrix: Array) -> Array:
        """Booleans stay booleans."""
        with np.errstate(all="ignore"):
            result = np.asarray(aligned(*self._result(matrix), "the function's result"))
        if result.shape != (len(matrix),):
            raise DataError(
                f"The function must give one value for each of the {len(matrix):,} rows that it "
                f"gets, as `lambda rows: rows['x'] > 0` does, but gave the shape {result.shape}."
            )
        result = pd.Series(result).infer_objects().to_numpy()
        if result.dtype.kind not in "biuf" or not np.isfinite(result).all():
            odd = result[~np.isfinite(result)] if result.dtype.kind == "f" else result
            raise DataError(
                "The function must give finite numbers or booleans, but gave "
                f"{odd[:1].tolist()[0]!r} for some draw. Correct it, or leave it out with given=."
            )
        return np.asarray(result)

    def checked(self, matrix: Array) -> Array:
        """Draws carry weights that the function cannot see, so it must not compare rows."""
        values, step = self(matrix), max(len(matrix) // _RECHECKED_ROWS, 1)
        alone = [self(matrix[k : k + 1])[0] for k in range(0, len(matrix), step)]
        if not np.allclose(alone, values[::step], rtol=1e-5, atol=1e-9 * np.abs(values + 0).max()):
            raise DataError(
                "The function gives different results for the same row. It must draw no random "
                "numbers, and must treat each row by itself: write a mean or a maximum as a number."
            )
        return values

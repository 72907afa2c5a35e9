"""A chain's jumps to independent proposals, which cross modes and change discrete values.

Where rows have unknowns of their own, only the shared cells are proposed. Each row then gets a
lattice through its present values, Metropolis's test takes the mean over it, and the row picks one
of its points. That is a correlated pseudo-marginal step (Deligiannidis, Doucet and Pitt, 2018),
which is exact however rough the lattice is.
"""

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._numerics.hmc.transition import accept
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.rows import Rows
from kcef_graph._sampling.joint.sweep import sweep, unsweep
from kcef_graph._sampling.posterior.search import Posterior
from kcef_graph._sampling.weights import resample, tempered


class Jumps:
    """Values have the shape (chains, width)."""

    def __init__(self, joint: Joint, search: Posterior) -> None:
        self._search = search
        self._rows = Rows(joint) if search.joint.integrated else None
        self._part = self._rows.part if self._rows else joint
        self.slots = self._rows.shared_slots if self._rows else np.arange(joint.width)

    def start(self, count: int, rng: np.random.Generator) -> Array:
        """Particles of a flattened posterior, so that chains start apart."""
        values, logs, masses = self._search.pilot()
        with np.errstate(divide="ignore"):
            weights = tempered((logs + np.log(masses))[None], count)
        values = values[resample(weights, count, rng)[0]]
        if not self._rows:
            return np.asarray(values)
        values = self._rows.completed(values, rng)
        is_possible = ~np.isnan(values).any(axis=1)
        if not is_possible.any():
            raise DataError(
                "No values of some rows' own unknowns were found that allow their known cells. "
                "Correct those rows, or loosen their ranges."
            )
        return np.resize(values[is_possible], values.shape)

    def _located(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Each chain's point and stratum, and whether the proposal has that stratum."""
        points, settings = unsweep(self._part, values[None], rng)[0], self._search.settings
        if settings is None:
            return points, np.zeros(len(values), np.intp), np.ones(len(values), dtype=bool)
        is_fixed = ~np.isnan(settings[0])
        matches = (values[:, None, is_fixed] == settings[:, is_fixed]).all(axis=2)
        points[:, is_fixed] = 0.0
        return points, matches.argmax(axis=1), matches.any(axis=1)

    def _weigh(self, points: Array, labels: Array) -> tuple[Array, Array]:
        settings = self._search.settings
        preset = None if settings is None else settings[None, labels]
        values, factors = sweep(self._part, points[None], preset)
        return values[0], factors[0].sum(axis=1) + self._search.log_ratio(points, labels)

    def __call__(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The values after one jump, and whether each chain took it."""
        count = len(values)
        points, labels, is_covered = self._located(values[:, self.slots], rng)
        new_points, new_labels = self._search.propose(count, rng)
        found, logs = self._weigh(np.vstack([points, new_points]), np.r_[labels, new_labels])
        found[:count] = values[:, self.slots]
        if self._rows:
            found[count:][logs[count:] == -np.inf] = np.nan  # a user's function need not hold there
            shifts = np.tile(self._rows.shifts_through(values, rng), (2, 1))
            found, likelihoods = self._rows.drawn(found, shifts, rng)
            logs = logs + likelihoods
            is_lost = likelihoods[:count] == -np.inf
            found[:count][is_lost] = values[is_lost]
        with np.errstate(invalid="ignore"):
            accepted = accept(logs[count:] - logs[:count], rng) & is_covered
        return np.where(accepted[:, None], found[count:], found[:count]), accepted

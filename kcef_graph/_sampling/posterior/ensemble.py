"""The joint density in the data's own units, and emcee's walkers on it."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._laws.network import Network
from kcef_graph._laws.numbered import Numbered
from kcef_graph._laws.tabled import Tabled
from kcef_graph._sampling.ancestral import complete
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.hmc.transition import no_records
from kcef_graph._sampling.posterior import chains as posterior_chains
from kcef_graph._sampling.posterior.chains import Chains, warn_if_stuck
from kcef_graph._sampling.posterior.evidence import Evidence
from kcef_graph._sampling.posterior.incomplete import observed_factors
from kcef_graph._sampling.posterior.single import Posterior
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.samplers import Emcee


def _computed(network: Network, index: int, matrix: Array) -> Array:
    """A formula's codes, which are NaN in the rows where a parent is not finite."""
    codes, rows = np.full(len(matrix), np.nan), np.isfinite(matrix[:, network.inputs[index]])
    if (rows := rows.all(axis=1)).any():
        with np.errstate(all="ignore"):
            batch = network.scalar_batch(index, matrix[rows])
            codes[rows] = batch.ppf(np.full(batch.size, 0.5), np.arange(batch.size))
    return codes


def _formulas_and_free(network: Network, evidence: Evidence) -> tuple[list[int], Array]:
    """The unobserved nodes that follow from their parents, and the columns that walkers move."""
    formulas, known, free = [], evidence.known, ~evidence.observed[0]
    moving = free.copy()
    for index, node in enumerate(network.nodes):
        if not node.is_formula:
            continue
        own, inputs = network.own[index][0], network.inputs[index]
        read = inputs[node.operands]
        if isinstance(node.law, Tabled) and (
            free[read].any() or np.isnan(node.law.exact.function(known[:, inputs]))[0]
        ):
            if (moving & ~free)[read].any():
                raise _unfollowable(node.name, "a lookup on a formula")
            continue  # at a key that the lookup lacks, the node has a law like any other
        if free[own]:
            formulas.append(index)
            free[own], moving[own] = False, moving[read].any()
            if not moving[own]:
                known[:, own] = _computed(network, index, np.nan_to_num(known))
        elif moving[read].any() and isinstance(node.column.kind, Continuous):
            raise _unfollowable(node.name, "a formula whose value is given")
    return formulas, np.flatnonzero(free)


def _unfollowable(name: Hashable, what: str) -> DataError:
    return DataError(
        f"Node {name!r} is {what}, so the density lies on a surface that emcee's walkers cannot "
        "follow. Use kg.HMC(), give a kg.Between, or declare the column as kg.Continuous() in fit."
    )


class LogProb:
    """The joint log-density as a function of the columns that are not given. It is picklable.

    Call it with one point of shape (ndim,) or with many of shape (n, ndim). It never returns NaN:
    a point outside the bounds or a given range has -inf.

    Attributes:
        columns: The free columns, in the order of a point's coordinates. A formula is not among
            them, since it follows from the others.
        ndim: Their number.
    """

    def __init__(self, network: Network, evidence: Evidence) -> None:
        network.require_density("joint density")
        self._network, self._evidence = network, evidence
        self._formulas, self._free = _formulas_and_free(network, evidence)
        free = [network.schema.columns[position] for position in self._free]
        for position, column in zip(self._free, free, strict=True):
            if (
                not isinstance(column.kind, Continuous)
                or column.kind.atoms
                or position in evidence.among
            ):
                raise DataError(
                    f"emcee moves continuous values, but {column.name!r} is {column.kind}. Give "
                    "its value as evidence, fit it as kg.Continuous(), or use kg.HMC()."
                )
        self.columns: tuple[Hashable, ...] = tuple(column.name for column in free)
        self.ndim = len(free)
        # A root that is given a value between its levels would make every point impossible.
        self._counted = [
            index
            for index, node in enumerate(network.nodes)
            if node.parents or not isinstance(node.law, Numbered)
        ]

    def _rows(self, points: Array) -> Array:
        matrix = np.repeat(self._evidence.known, len(points), axis=0)
        matrix[:, self._free] = points
        for index in self._formulas:
            matrix[:, self._network.own[index][0]] = _computed(self._network, index, matrix)
        return matrix

    def __call__(self, points: ArrayLike) -> Array | float:
        points = np.asarray(points, dtype=float)
        if points.ndim not in (1, 2) or points.shape[-1] != self.ndim:
            raise DataError(
                f"A point has a value for each of {self.columns}, but the shape is {points.shape}."
            )
        matrix = self._rows(np.atleast_2d(points))
        lower, upper = self._evidence.lower, self._evidence.upper
        possible = (np.isfinite(matrix) & (matrix >= lower) & (matrix <= upper)).all(axis=1)
        for position, codes in self._evidence.among.items():
            possible &= np.isin(matrix[:, position], codes)
        logs = np.full(len(matrix), -np.inf)
        with np.errstate(all="ignore"):
            terms = observed_factors(self._network, matrix[possible])
            logs[possible] = terms[:, self._counted].sum(axis=1)
        logs[np.isnan(logs)] = -np.inf
        return logs if points.ndim == 2 else float(logs[0])


def _walkers(function: LogProb, settings: Emcee, chains: int) -> int:
    walkers = settings.walkers or max(64, 4 * function.ndim, chains)
    if walkers < (least := max(2 * function.ndim, chains)):
        raise ValueError(
            f"walkers must be at least {least} here, not {walkers}: two for each free column, and "
            "one for each chain."
        )
    return walkers


def _start(function: LogProb, walkers: int, rng: np.random.Generator) -> Array:
    """Distinct draws near the target, so that every mode has walkers."""
    network, evidence = function._network, function._evidence
    known = np.repeat(evidence.known, walkers, axis=0)
    if (cases := Cases.of(network, evidence)).latent.any():
        known = posterior_chains.sample(Posterior.required(cases, rng), HMC(), walkers, rng, False)
    points = complete(network, known, HMC(), rng, progress=False).matrix[:, function._free]
    # Resampling repeats some draws, and a differential move needs walkers that differ.
    nudged = points + 1e-6 * points.std(axis=0) * rng.standard_normal(points.shape)
    return np.where(np.isfinite(function(nudged))[:, None], nudged, points)


def _walk(
    function: LogProb,
    settings: Emcee,
    walkers: int,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Chains:
    """One chain for each walker. A record's acceptance is the share of its steps that moved."""
    import emcee

    if not function.ndim:
        rows = function._rows(np.empty((walkers * draws, 0))).reshape(walkers, draws, -1)
        return Chains(rows, no_records((walkers, draws)))
    # A differential move with a factor of 1 carries a walker from one mode to another.
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.DEMove(gamma0=1.0), 0.2)]
    sampler = emcee.EnsembleSampler(walkers, function.ndim, function, moves=moves, vectorize=True)
    seed = np.random.RandomState(rng.integers(2**32)).get_state()
    start = emcee.State(_start(function, walkers, rng), random_state=seed)
    total, kept = settings.warmup + draws * settings.thin, []
    records, last, moves_made = (
        no_records((walkers, draws)),
        start.coords.copy(),
        np.zeros((total, walkers)),
    )
    with progress_bar("emcee", total, progress) as bar:
        steps = sampler.sample(start, iterations=total, store=False, skip_initial_state_check=True)
        for step, state in enumerate(steps, start=1 - settings.warmup):
            moves_made[step + settings.warmup - 1] = (state.coords != last).any(axis=1)
            last = state.coords.copy()
            if step > 0 and step % settings.thin == 0:
                kept.append(function._rows(state.coords))
            bar.update()
    records["acceptance_rate"] = (
        moves_made[settings.warmup :].reshape(draws, -1, walkers).mean(axis=1).T
    )
    return Chains(np.stack(kept, axis=1), records)


def sample(
    network: Network,
    evidence: Evidence,
    settings: Emcee,
    size: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Array:
    function = LogProb(network, evidence)
    walkers = _walkers(function, settings, 1)
    rows = _walk(function, settings, walkers, max(-(-size // walkers), 8), rng, progress).matrix
    warn_if_stuck(rows, size, f"kg.Emcee(thin={5 * settings.thin})")
    return rows.swapaxes(0, 1).reshape(-1, rows.shape[2])[:size]


def chains(
    network: Network,
    evidence: Evidence,
    settings: Emcee,
    count: int,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Chains:
    """Each chain joins the paths of its own share of the walkers, one after another."""
    function = LogProb(network, evidence)
    walkers = _walkers(function, settings, count)
    walked = _walk(function, settings, walkers, -(-draws // (walkers // count)), rng, progress)
    return walked.joined(count, draws)

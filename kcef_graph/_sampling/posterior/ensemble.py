"""A joint's density as a plain function of its free columns, and emcee's walkers on it."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._laws.network import Network
from kcef_graph._numerics.hmc.transition import no_records
from kcef_graph._sampling.ancestral import complete
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint, observed_factors
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior import choice
from kcef_graph._sampling.posterior.choice import Draws, warn_if_stuck
from kcef_graph._sampling.samplers import Emcee


def _unfollowable(name: Hashable, what: str) -> DataError:
    return DataError(
        f"Node {name!r} is {what}, so the density lies on a surface that emcee's walkers cannot "
        "follow. Use kg.HMC(), give a kg.Between, or declare the column as kg.Continuous() in fit."
    )


def _with_lookups_known(network: Network, evidence: Evidence) -> Evidence:
    """The evidence, and each lookup whose key it gives. Other lookups have laws of their own."""
    lower, upper = evidence.lower.copy(), evidence.upper.copy()
    for index, node in enumerate(network.nodes):
        position, rule = network.own[index][0], node.law.rule
        if rule and not evidence.observed[:, position].any():
            known = Evidence(lower, upper).known
            is_keyed = ~np.isnan(known[:, network.inputs[index][node.operands]]).any(axis=1)
            with np.errstate(all="ignore"):
                values = rule.given(network.parents(index, np.nan_to_num(known))).values[:, 0]
            is_known = is_keyed & (values >= lower[:, position]) & (values <= upper[:, position])
            lower[is_known, position] = upper[is_known, position] = values[is_known]
    return replace(evidence, lower=lower, upper=upper)


def _constant(network: Network, evidence: Evidence) -> float:
    """The factors that no unknown touches. A root between its levels is only a setting."""
    factors = observed_factors(network, evidence)
    for index, node in enumerate(network.nodes):
        position = network.own[index][0]
        is_between = node.column.is_spaced & node.column.excludes(evidence.lower[:, position])
        factors[~evidence.at_home(position) | (is_between & (not node.parents)), index] = 0.0
    return float(factors.sum())


class LogProb:
    """The joint log-density as a function of the columns that are not given. It is picklable.

    Call it with one point of shape (ndim,), with many of shape (n, ndim), or with a mapping from
    the columns to numbers. It never returns NaN: a point outside the bounds or a given range has
    -inf.

    Attributes:
        columns: The free columns, in the order of a point's coordinates. A formula is not among
            them, since it follows from the others. Where rows share unknowns, a row's own is named
            by a pair: its column, and the row's position in the table.
        ndim: Their number.
    """

    def __init__(self, network: Network, evidence: Evidence) -> None:
        network.require_density("joint density")
        evidence = _with_lookups_known(network, evidence)
        wanted = True if evidence.shared is None else evidence.shared
        self._joint = joint = Joint.of(network, evidence, wanted)
        self._constant = _constant(network, evidence)
        for index in np.unique(joint.entries.node[joint.entries.is_equation]).tolist():
            if isinstance(network.nodes[index].column.kind, Continuous):
                raise _unfollowable(network.nodes[index].name, "a formula whose value is given")
        is_formula = np.array([bool(node.law.formula) for node in network.nodes])
        slots = np.flatnonzero(joint.has_value[0] & ~is_formula[network.owner[joint.columns[0]]])
        self._slots = slots[np.argsort(joint.cells[0, slots], kind="stable")]
        rows, positions = np.divmod(joint.cells[0, self._slots], len(network.owner))
        for position in np.unique(positions).tolist():
            self._require_movable(position)
        names = [network.schema.names[position] for position in positions]
        is_shared = evidence.homes is None or evidence.homes[-1, positions] == positions
        own = zip(names, rows.tolist(), np.broadcast_to(is_shared, len(rows)), strict=True)
        self.columns: tuple[Hashable, ...] = tuple(
            n if shared else (n, row) for n, row, shared in own
        )
        self.ndim = len(self.columns)
        # An inferred bound is no wall in a table's score, but the model's draws keep it.
        bounds = [network.schema.columns[position].bounds for position in positions]
        self._bounds = np.reshape(bounds, (-1, 2)).T

    def _require_movable(self, position: int) -> None:
        column = self._joint.network.schema.columns[position]
        is_listed = position in self._joint.evidence.among
        if not isinstance(column.kind, Continuous) or column.kind.atoms or is_listed:
            raise DataError(
                f"emcee moves continuous values, but {column.name!r} is {column.kind}. Give "
                "its value as evidence, fit it as kg.Continuous(), or use kg.HMC()."
            )

    def _points(self, points: ArrayLike | Mapping[Hashable, float]) -> Array:
        if isinstance(points, Mapping):
            points = [points[name] for name in self.columns]
        points = np.asarray(points, dtype=float)
        if points.ndim not in (1, 2) or points.shape[-1] != self.ndim:
            raise DataError(
                f"A point has a value for each of {self.columns}, but the shape is {points.shape}."
            )
        return points

    def _values(self, points: Array) -> Array:
        values = np.zeros(
            (points.size // max(self.ndim, 1) if self.ndim else len(points), self._joint.width)
        )
        is_outside = (points < self._bounds[0]) | (points > self._bounds[1])
        values[:, self._slots] = np.where(is_outside, np.nan, points)
        return values

    def __call__(self, points: ArrayLike | Mapping[Hashable, float]) -> Array | float:
        points = self._points(points)
        logs = self._joint.log_density(self._values(points)) + self._constant
        return logs if points.ndim == 2 else float(logs[0])

    def value_and_gradient(
        self, points: ArrayLike | Mapping[Hashable, float]
    ) -> tuple[Array | float, Array]:
        """The log-density, and its gradient in the shape of the points; 0 where it is -inf."""
        points = self._points(points)
        logs, gradient = self._joint.value_and_gradient(self._values(points))
        logs, gradient = logs + self._constant, gradient[:, self._slots]
        return (logs, gradient) if points.ndim == 2 else (float(logs[0]), gradient[0])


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
    joint = function._joint
    network, evidence = joint.network, joint.evidence
    if evidence.homes is not None:
        points = choice.sample(joint, HMC(), walkers, rng, False)[:, function._slots]
    else:
        known = np.repeat(evidence.known, walkers, axis=0)
        if (bearing := Joint.of(network, evidence, evidence.informative)).has_value.any():
            known = bearing.matrix(choice.sample(bearing, HMC(), walkers, rng, False)[None])[0]
        matrix = complete(network, known, HMC(), rng, progress=False).matrix
        points = matrix[:, joint.columns[0, function._slots]]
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
) -> Draws:
    """One chain for each walker. A record's acceptance is the share of its steps that moved."""
    import emcee

    def completed(points: Array) -> Array:
        return function._joint.completed(function._values(points))[:, : function._joint.width]

    records = no_records((walkers, draws))
    if not function.ndim:
        return Draws(completed(np.empty((walkers * draws, 0))).reshape(walkers, draws, -1), records)
    # A differential move with a factor of 1 carries a walker from one mode to another.
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.DEMove(gamma0=1.0), 0.2)]
    sampler = emcee.EnsembleSampler(walkers, function.ndim, function, moves=moves, vectorize=True)
    seed = np.random.RandomState(rng.integers(2**32)).get_state()
    start = emcee.State(_start(function, walkers, rng), random_state=seed)
    total = settings.warmup + draws * settings.thin
    last, has_moved, kept = start.coords.copy(), np.zeros((total, walkers)), []
    with progress_bar("emcee", total, progress) as bar:
        steps = sampler.sample(start, iterations=total, store=False, skip_initial_state_check=True)
        for step, state in enumerate(steps):
            has_moved[step] = (state.coords != last).any(axis=1)
            last = state.coords.copy()
            if step >= settings.warmup and (step + 1 - settings.warmup) % settings.thin == 0:
                kept.append(completed(state.coords))
            bar.update()
    records["acceptance_rate"] = (
        has_moved[settings.warmup :].reshape(draws, -1, walkers).mean(axis=1).T
    )
    return Draws(np.stack(kept, axis=1), records)


def sample(
    function: LogProb, settings: Emcee, size: int, rng: np.random.Generator, progress: bool | None
) -> tuple[Joint, Array]:
    """The joint that the walkers moved in, and `size` draws of its values."""
    walkers = _walkers(function, settings, 1)
    values = _walk(function, settings, walkers, max(-(-size // walkers), 8), rng, progress).values
    warn_if_stuck(values, size, f"kg.Emcee(thin={5 * settings.thin})")
    return function._joint, values.swapaxes(0, 1).reshape(-1, values.shape[2])[:size]


def run_chains(
    function: LogProb,
    settings: Emcee,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> tuple[Joint, Draws]:
    """Each chain joins the paths of its own share of the walkers, one after another."""
    walkers = _walkers(function, settings, chains)
    walked = _walk(function, settings, walkers, -(-draws // (walkers // chains)), rng, progress)
    return function._joint, walked.joined(chains, draws)

"""Drawing a sheet's unknown cells in the order of time, by a particle filter.

Each node is drawn given its parents. A known cell weighs the particles, which are then resampled
(Gordon, Salmond and Smith, 1993). Where no known cell follows an unknown one, as in a plain
forecast, this is ancestral sampling, and the paths are independent.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks, parallel_map, progress_bar, streams
from kcef_graph._common.types import Array
from kcef_graph._data.lags import History
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import EDGE, Batch, Draws, Moves, just_under, two_sided_quantile
from kcef_graph._laws.reader import translated
from kcef_graph._sampling.checks import WATCHED_ROWS, draw_faults, warn_of
from kcef_graph._sampling.samplers import NodeSampler, moves_for
from kcef_graph._series.process import matrix_for, own_nodes, shown
from kcef_graph._series.sheet import Sheet
from kcef_graph._series.signals import codes_of, is_feature, reach_of
from kcef_graph._series.tape import Playback, Recording

PARTICLES = 256
_SETTLING_ROWS = 12
"""A history is followed for so many rows past a gap's last lag. From then on it skips the gap."""
_PATHS_AT_ONCE = 16_384


class Episodes(NamedTuple):
    """Runs of rows that an unknown cell bears on. Each is filtered by itself."""

    starts: Array
    lengths: Array

    def take(self, chosen: Array | slice) -> "Episodes":
        return Episodes(self.starts[chosen], self.lengths[chosen])

    @property
    def rows(self) -> Array:
        offsets = self.starts - (self.lengths.cumsum() - self.lengths)
        return np.asarray(np.arange(self.lengths.sum()) + offsets.repeat(self.lengths))


@dataclass(frozen=True, eq=False)
class Route:
    """A sheet, and the laws of its rows.

    Attributes:
        regime: For each row, the index of its network.
        is_set: The known cells that an intervention has set, and so are no evidence.
        is_kept: The rows whose draws are wanted.
    """

    sheet: Sheet
    networks: tuple[Network, ...]
    regime: Array
    is_set: Array
    is_kept: Array

    @property
    def features(self) -> list[Hashable]:
        names = (name for network in self.networks for name in network.dag.nodes)
        return list(dict.fromkeys(filter(is_feature, names)))

    def episodes(self) -> Episodes:
        sheet, features = self.sheet, self.features
        memory = max(map(reach_of, features), default=0)
        if any(isinstance(shown(feature), History) for feature in features):
            memory += _SETTLING_ROWS
        rows, position = np.arange(len(sheet)), sheet.present.position
        is_open = ~sheet.evidence.observed.all(axis=1) | self.is_kept
        since = rows - np.maximum.accumulate(np.where(is_open, rows, -1))
        is_within = since <= np.minimum(memory, position)
        starts = np.flatnonzero(is_within & ((position == 0) | ~np.roll(is_within, 1)))
        ends = np.flatnonzero(is_within & (np.roll(position == 0, -1) | ~np.roll(is_within, -1)))
        return Episodes(starts, ends + 1 - starts)


class Walked(NamedTuple):
    """Each has an entry for each row of the sheet, but `draws` only for those that are kept.

    Attributes:
        terms: The log-density of each known cell given the known cells before it.
        effective: The effective number of particles that the row's known cells have left.
        distinct: How many distinct particles the draws of each kept row come from.
    """

    terms: Array
    effective: Array
    draws: Array
    distinct: Array


def _log_mean(logs: Array) -> Array:
    top = logs.max(axis=1, keepdims=True)
    top[np.isinf(top)] = 0.0
    with np.errstate(divide="ignore"):
        return np.asarray(top[:, 0] + np.log(np.exp(logs - top).mean(axis=1)))


def _resampled(weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling within each row of weights that sum to 1."""
    count, particles = weights.shape
    reached = np.minimum(np.floor(weights.cumsum(axis=1) * particles + rng.random()), particles)
    reached[:, -1] = particles
    copies = np.diff(reached, prepend=0.0).astype(np.intp)
    return np.tile(np.arange(particles), count).repeat(copies.ravel()).reshape(weights.shape)


def _within(batch: Batch, lower: Array, upper: Array, rng: np.random.Generator) -> list[Array]:
    """A draw in each row's range, and the log of that range's mass."""
    rows, under = np.arange(batch.size), just_under(lower)
    logs = batch.log_mass(under, upper, rows)
    share = rng.uniform(EDGE, 1 - EDGE, len(rows))
    below = batch.cdf(under, rows) + share * np.exp(logs)
    above = batch.sf(upper, rows) + (1 - share) * np.exp(logs)
    values = two_sided_quantile(batch, np.maximum(below, 1e-300), np.maximum(above, 1e-300), rows)
    return [values.clip(lower, upper), logs]


@dataclass(eq=False)
class _Walker:
    """Some episodes in lockstep, the longest first. An episode's particles lie together."""

    route: Route
    particles: int
    sampler: NodeSampler
    found: Walked
    rng: np.random.Generator
    moves: dict[Factor, Moves | None] = field(default_factory=dict)
    watched: dict[Hashable, list[Draws]] = field(default_factory=dict)

    def _drawn(self, node: Factor, parents: Array) -> Array:
        batch = node.batch(parents)
        if node not in self.moves:
            self.moves[node] = moves_for(self.sampler, batch, self.rng)
        draws = batch.draw(np.arange(batch.size), self.moves[node], self.rng)
        node.require_values(draws.values)
        watched = self.watched.setdefault(node.name, [])
        if len(watched) * batch.size < WATCHED_ROWS:
            watched.append(draws)
        return draws.values

    def _scored(self, node: Factor, parents: Array, values: Array) -> Array:
        """Particles that agree on the parents are scored once."""
        by_row = parents.reshape(len(values) // self.particles, self.particles, -1)
        is_new = np.ones(by_row.shape[:2], dtype=bool)
        is_new[:, 1:] = (by_row[:, 1:] != by_row[:, :-1]).any(axis=2)
        new = np.flatnonzero(is_new)
        logs = node.batch(parents[new]).logpdf(values[new], np.arange(len(new)))
        return np.asarray(logs[is_new.cumsum() - 1])

    def _visit(self, network: Network, index: int, matrix: Array, rows: Array) -> Array:
        """Fill a node's cells of the matrix, and give each particle's log-weight."""
        sheet, node, own = self.route.sheet, network.nodes[index], network.own[index][0]
        position = sheet.schema.names.index(node.name)
        evidence, parents = sheet.evidence, network.parents(index, matrix)
        is_observed = evidence.observed[rows, position]
        is_blank = ~evidence.informative[rows, position]
        logs = np.zeros(len(matrix))
        if (paths := is_blank.repeat(self.particles)).any():
            matrix[paths, own] = network.act(index, self._drawn(node, parents[paths]))[:, 0]
        is_scored = is_observed & ~self.route.is_set[rows, position]
        if (paths := is_scored.repeat(self.particles)).any():
            logs[paths] = self._scored(node, parents[paths], matrix[paths, own])
        if (paths := (~is_observed & ~is_blank).repeat(self.particles)).any():
            ranged = rows.repeat(self.particles)[paths]
            ends = evidence.lower[ranged, position], evidence.upper[ranged, position]
            matrix[paths, own], logs[paths] = _within(node.batch(parents[paths]), *ends, self.rng)
        return np.asarray(np.fmax(logs, -np.inf).reshape(len(rows), self.particles))

    def _complete(self, tape: Playback, network: Network, rows: Array, paths: Array) -> Array:
        """Fill the present row of some paths, and give their weights."""
        schema = self.route.sheet.schema
        matrix = matrix_for(network, tape, paths)
        logs = np.zeros((len(rows), self.particles))
        for index in own_nodes(network):
            column, own = network.nodes[index].column, network.own[index][0]
            position = schema.names.index(column.name)
            if (change := self._visit(network, index, matrix, rows)).any():
                term = _log_mean(logs + change)
                self.found.terms[rows, position] = term
                is_possible = term > -np.inf
                logs[is_possible] += change[is_possible] - term[is_possible, None]
            codes = translated(matrix[:, own], column, schema.columns[position])
            tape.present.codes[paths, position] = codes
        return np.asarray(np.exp(logs) / self.particles)

    def _step(self, tape: Playback, rows: Array) -> Array | None:
        """Go through one row of each episode. Gives the particles that go on, unless all do."""
        tape.present = self.route.sheet.present.take(rows.repeat(self.particles))
        weights = np.empty((len(rows), self.particles))
        regimes = self.route.regime[rows]
        for regime in np.unique(regimes).tolist():
            is_in = regimes == regime
            paths = np.flatnonzero(is_in.repeat(self.particles))
            weights[is_in] = self._complete(tape, self.route.networks[regime], rows[is_in], paths)
        is_possible = (self.found.terms[rows] > -np.inf).all(axis=1)
        self.found.effective[rows] = is_possible / np.square(weights).sum(axis=1)
        tape.advance()
        if not np.ptp(weights, axis=1).any():
            return None
        survivors = _resampled(weights, self.rng)
        tape.keep((survivors + self.particles * np.arange(len(rows))[:, None]).ravel())
        return survivors

    def _trace(self, episodes: Episodes, steps: list[tuple[Array | None, Array | None]]) -> None:
        """Follow some of the last particles back through their ancestors."""
        is_kept, found = self.route.is_kept, self.found
        places = is_kept.cumsum() - 1
        everyone = np.tile(np.arange(self.particles), (len(episodes.starts), 1))
        lineage = self.rng.permuted(everyone, axis=1)[:, : found.draws.shape[1]]
        for step, (codes, survivors) in reversed(list(enumerate(steps))):
            rows = episodes.starts[episodes.lengths > step] + step
            if survivors is not None:
                lineage[: len(rows)] = np.take_along_axis(survivors, lineage[: len(rows)], axis=1)
            if codes is not None:
                kept = np.flatnonzero(is_kept[rows])
                by_row = codes.reshape(len(rows), self.particles, -1)
                found.draws[places[rows[kept]]] = by_row[kept[:, None], lineage[kept]]
                changes = np.count_nonzero(np.diff(np.sort(lineage[kept])), axis=1)
                found.distinct[places[rows[kept]]] = changes + 1

    def run(self, recording: Recording, episodes: Episodes, bar: Any) -> None:
        tape = Playback(recording, episodes.starts.repeat(self.particles))
        steps: list[tuple[Array | None, Array | None]] = []
        count = len(episodes.starts)
        for step in range(int(episodes.lengths[0])):
            rows = episodes.starts[episodes.lengths > step] + step
            if len(rows) < count:
                count = len(rows)
                tape.keep(slice(count * self.particles))
            survivors = self._step(tape, rows)
            codes = tape.present.codes if self.route.is_kept[rows].any() else None
            if steps or codes is not None:
                steps += [(None, None)] * (step - len(steps))
                steps.append((codes, survivors))
            bar.update(count)
        self._trace(episodes, steps)

    def faults(self) -> dict[Hashable, list[str]]:
        found = {}
        for name, watched in self.watched.items():
            records = np.concatenate([draws.records for draws in watched])
            ranks = np.concatenate([draws.ranks for draws in watched])
            slack = max(draws.rank_error for draws in watched)
            found[name] = draw_faults(records, ranks, np.empty((len(ranks), 0)), slack)
        return found


def _walk_part(
    recording: Recording, bar: Any, walker: _Walker, episodes: Episodes
) -> dict[Hashable, list[str]]:
    walker.run(recording, episodes, bar)
    faults = walker.faults()
    walker.watched.clear()
    return faults


def walk(
    route: Route,
    episodes: Episodes,
    particles: int,
    draws: int,
    sampler: NodeSampler,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> Walked:
    """Filter these episodes, and keep `draws` of each one's particles."""
    sheet, kept = route.sheet, int(route.is_kept.sum())
    width = len(sheet.schema.columns)
    found = Walked(
        np.zeros((len(sheet), width)),
        np.full(len(sheet), float(particles)),
        np.empty((kept, draws, width)),
        np.full(kept, draws),
    )
    if not len(episodes.starts):
        return found
    recording = sheet.recording()
    for feature in route.features:
        codes_of(feature, recording)
    episodes = episodes.take(np.argsort(-episodes.lengths, kind="stable"))
    parts = list(blocks(len(episodes.starts), max(1, _PATHS_AT_ONCE // particles)))
    tasks = [
        (_Walker(route, particles, sampler, found, stream), episodes.take(part))
        for part, stream in zip(parts, streams(rng, len(parts)), strict=True)
    ]
    if any(network.policies for network in route.networks):
        n_jobs = 1  # a function's own random numbers would come in no fixed order
    with progress_bar("Following paths", int(episodes.lengths.sum()), progress) as bar:
        work = partial(_walk_part, recording, bar)
        faults = list(parallel_map(work, tasks, n_jobs=n_jobs, in_threads=True))
    warn_of({name: own for part in faults for name, own in part.items() if own})
    return found

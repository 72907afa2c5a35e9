"""Tests of the independences that a graph implies.

Each is a generalised covariance measure (Shah and Peters, Annals of Statistics 2020): functions of
both columns are regressed on the separating set, and their residuals must be uncorrelated. Either
regression being right is enough.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import scipy  # loads its slow submodules only when they are used
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import progress_bar, single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Companions, Graph, Kinds, PerRow, Table
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import rank_waves
from kcef_graph._fit.censoring.filling import with_ranges_drawn
from kcef_graph._fit.intake import Intake, observed_graph
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.scaling import commonest_levels
from kcef_graph._numerics.landmarks import radial_landmarks
from kcef_graph._numerics.ridge import Ridge
from kcef_graph._structure.drift import Order, whitened_products
from kcef_graph._structure.series import Claim, wide_claims

_MOST_ROWS = 5000
_LEAST_UNITS = 30
_MOST_TESTS = 50_000
_LEVEL = 0.05
_WAVES = 3
_MOST_LEVELS = 5
_LANDMARKS = 150
_PENALTIES = np.logspace(-1, -8, 8)
_EXPLAINED = 1e-3
"""A function with under this share of its deviation left is one of the separating set."""


def _implied(
    graph: nx.DiGraph, observed: list[Hashable]
) -> Iterator[tuple[Hashable, Hashable, tuple[Hashable, ...]]]:
    """For each pair without an edge: the later node, the earlier, and what separates them."""
    rank = {name: k for k, name in enumerate(graph)}
    order = [
        n for n in nx.lexicographical_topological_sort(graph, key=rank.__getitem__) if n in observed
    ]
    for position, node in enumerate(order):
        parents = set(graph.pred[node])
        for other in (other for other in order[:position] if other not in parents):
            given = parents
            if not parents <= set(observed):
                given = nx.find_minimal_d_separator(
                    graph, node, other, restricted=set(order) - {node, other}
                )
            if given is not None:
                yield node, other, tuple(name for name in order if name in given)


def _ranks(values: Array) -> Array:
    return np.asarray((scipy.stats.rankdata(values) - 0.5) / len(values))


def _waves(values: Array) -> Array:
    """Normal scores for the location, and cosines of the ranks for the spread and the shape."""
    cosines = rank_waves(values, range(2, _WAVES + 1))
    return np.column_stack([special.ndtri(_ranks(values)), cosines])


class _Given(NamedTuple):
    """A flexible regression on the separating set."""

    schema: Schema
    sample: Sample
    ridge: Ridge

    @classmethod
    def of(
        cls, schema: Schema, sample: Sample, given: list[int], rng: np.random.Generator
    ) -> "_Given":
        inputs, features = [np.zeros((len(sample), 1))], []
        for k in given:
            values = sample.values[:, k]
            if schema.columns[k].levels:
                inputs.append(1.5 * commonest_levels(values, 50))
                continue
            ranks = _ranks(values)
            inputs.append(special.ndtri(ranks)[:, None])
            features.append(np.cos(np.pi * np.outer(ranks, range(1, 9))) / np.arange(1, 9) ** 1.5)
            features.append(((values - values.mean()) / (values.std() or 1.0))[:, None])
        points = np.hstack(inputs)
        limit = min(_LANDMARKS, len(sample) // 4)
        smooth = radial_landmarks(
            c.SMOOTH_KERNEL, points / np.sqrt(max(len(given), 1)), limit, 1e-6, rng
        )
        design = np.hstack([points, smooth.features, *features])
        return cls(schema, sample, Ridge(design, len(sample) * _PENALTIES, sample.weight))

    def _residuals(self, targets: Array) -> Array:
        left = [self.ridge.fit(target, self.sample.starts).residuals for target in targets.T]
        kept = [
            r / r.std()
            for r, t in zip(left, targets.T, strict=True)
            if r.std() > _EXPLAINED * t.std() > 0
        ]
        return np.reshape(kept, (-1, len(targets))).T

    def unexplained(self, position: int) -> Array:
        """Functions of a column that the separating set does not predict."""
        values = self.sample.values[:, position]
        if self.schema.columns[position].levels or len(np.unique(values)) <= _WAVES:
            return self._residuals(
                commonest_levels(values, _MOST_LEVELS + 1)[:, : len(np.unique(values)) - 1]
            )
        # Whichever scale leaves less to explain shows the noise, and so its spread, more clearly.
        scales = [values / np.abs(values).max(), special.ndtri(_ranks(values))]
        fits = [(self.ridge.fit(v, self.sample.starts).residuals, v.std()) for v in scales]
        noise, spread = min(fits, key=lambda fit: fit[0].std() / fit[1])
        return self._residuals(
            _waves(noise) if noise.std() > _EXPLAINED * spread else np.empty((len(noise), 0))
        )


def _log_pvalue(products: Array, sample: Sample) -> float:
    """A score test that these products have mean 0, on their sums by group."""
    sums = np.add.reduceat(products * sample.weight[:, None], sample.starts)
    fitted, _, rank, _ = np.linalg.lstsq(sums, np.ones(len(sums)), rcond=1e-6)
    statistic = float((sums @ fitted).sum())
    # Far out the p-value underflows, and its leading term still ranks the pairs.
    return float(np.log(special.chdtrc(rank, statistic))) if statistic < 1000 else -statistic / 2


def _test(own: Array, other: Array, sample: Sample, pair: list[int], order: Order | None) -> float:
    """Bonferroni's bound over a test of the locations and a test of everything."""
    if not own.shape[1] or not other.shape[1]:
        return 0.0
    if order is None:
        products = (own[:, :, None] * other[:, None]).reshape(len(own), -1)
    else:
        is_sorted = any(order.is_sorted_by(sample.values[:, k]) for k in pair)
        products = whitened_products(own, other, order, is_sorted)
    tests = [_log_pvalue(products[:, :count], sample) for count in {1, products.shape[1]}]
    return min(min(tests) + float(np.log(len(tests))), 0.0)


def _by_cluster(sample: Sample, cluster: int) -> Sample:
    return Rows.of(replace(sample, group=sample.values[:, cluster])).held


def _log_pvalues(
    intake: Intake,
    pairs: list[tuple[Hashable, Hashable, tuple[Hashable, ...]]],
    rng: np.random.Generator,
    progress: bool | None,
) -> Array:
    """Groups allow for any drift within them, and counts say that the rows have no order.

    Where the groups are a node, rows are independent in a test that involves it.
    """
    schema = intake.schema
    single = intake.rows.split(_MOST_ROWS)[0]
    if schema.noted:
        drawn = with_ranges_drawn(schema, single, rng, comparable=True)
        single = single.having(np.hstack([drawn, single.values]))
        schema = Schema(schema.columns * 2)
    grouped = single if intake.cluster is None else _by_cluster(single, intake.cluster)
    order = None
    if not (intake.roles.has("groups") or intake.roles.has("counts")):
        order = Order.of(intake.places(single), single.values)
    logs = np.full(len(pairs), np.nan)
    last = None
    with progress_bar("Testing independences", len(pairs), progress) as bar:
        for k, (node, other, given) in enumerate(pairs):
            own, second, *parents = columns = [*map(intake.schema.index, (node, other, *given))]
            sample = single if intake.cluster in columns else grouped
            # What is given is read as it was recorded, so a range there leaves its row out.
            parents = [
                parent + len(schema.columns) - len(intake.schema.columns) for parent in parents
            ]
            rows = ~np.isnan(sample.values[:, [own, second, *parents]]).any(axis=1)
            if len(np.unique(sample.group[rows])) >= _LEAST_UNITS:
                if (key := (node, given, sample, rows.tobytes())) != last:
                    last = key
                    regression = _Given.of(schema, sample[rows], parents, rng)
                    residuals = regression.unexplained(own)
                theirs = regression.unexplained(second)
                places = order and order[rows]
                logs[k] = _test(residuals, theirs, regression.sample, [own, second], places)
            bar.update()
    return logs


def _claims(
    frame: pd.DataFrame, graph: Graph, kinds: Kinds, roles: Roles, rng: np.random.Generator
) -> tuple[Intake, list[Claim]]:
    graph, observed = observed_graph(frame, graph, kinds, roles)
    if not 0 < len(observed) ** 2 <= 2 * (_MOST_TESTS + len(graph.edges)):
        raise DataError(
            f"The table has {len(observed):,} of the graph's nodes. A check takes 1 to about 300."
        )
    return Intake.of(frame, observed, kinds, roles, rng), list(_implied(graph, observed))


def check_graph(
    data: Table,
    graph: Graph,
    *,
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    time: Hashable = None,
    events: Companions = None,
    entry: Companions = None,
    exposure: Companions = None,
    encoding: str | None = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Test each independence that a graph implies, on at most 5,000 random rows.

    The tests allow for columns that drift along the rows, as series do.

    Args:
        data: A table, as in `kg.fit`. Each test uses the rows that have all of its columns.
        graph: The graph to test. A node that the table lacks is unobserved, and `a <-> b` is a
            hidden cause of both.
        columns: Column types by name, as in `kg.fit`.
        weights: As in `kg.fit`.
        counts: As in `kg.fit`.
        groups: As in `kg.fit`. The tests allow for them.
        time: As in `kg.fit`. Each column that changes is then tested against the lags that are no
            parents of it too, up to one step beyond the graph's longest. No node may be hidden.
        events: As in `kg.fit`.
        entry: As in `kg.fit`.
        exposure: As in `kg.fit`.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Returns:
        One row for each pair without an edge: `node`, `other`, what they are independent `given`,
        the `pvalue` (NaN with under 30 rows or groups), and `ok`, by Holm's rule at 5%. The least
        p-value is first: if that row is not `ok`, `other -> node` is the edge most likely missing.

    Raises:
        GraphError: The graph has a cycle.
        DataError: The table has none of its nodes, or there would be over 50,000 tests.

    >>> kg.check_graph(table, "independent").iloc[0][["other", "node", "ok"]].tolist()
    ['x', 'y', np.False_]
    """
    roles = Roles(
        weights, counts, groups, encoding=encoding, events=events, entry=entry, exposure=exposure
    )
    frame = training_frame(data, roles, columns)
    order, stream = streams(rng, 2)
    if time is None:
        intake, pairs = _claims(frame, graph, columns, roles, order)
    else:
        intake, pairs = wide_claims(frame, graph, time, columns, roles, order)
    logs = single_threaded(_log_pvalues, intake, pairs, stream, progress)
    ranked = np.argsort(logs, kind="stable")
    tested = np.count_nonzero(~np.isnan(logs))
    result = pd.DataFrame([pairs[k] for k in ranked], columns=["node", "other", "given"])
    pvalues = np.exp(logs[ranked])
    failed = np.logical_and.accumulate(pvalues * (tested - np.arange(len(pairs))) < _LEVEL)
    return result.assign(pvalue=pvalues, ok=~failed)

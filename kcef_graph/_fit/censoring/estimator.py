"""A node whose own cells may be ranges, or whose rows entered late, by Monte Carlo EM.

1. Fit the `Start` to the likelihood of the cells as they are.
2. Complete the rows under it: draw within each range, and add the rows that never entered.
3. Tune and fit the usual estimator on those.
4. Complete the rows under that fit, and fit again.

EM is slow where it is most needed, in the tail that few rows reach. So where ranges are many, the
usual estimator works on the start's own scale, on which that tail is right from the beginning.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.observation import ENTRY, LOWER, UPPER
from kcef_graph._fit.censoring.start import Start
from kcef_graph._fit.columns import NumberEstimator
from kcef_graph._fit.protocol import Estimator, Settings
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import Mixture, plain_numbers
from kcef_graph._laws.protocol import Batch, ConditionalLaw
from kcef_graph._sampling.joint.scores import Range, values_at

_START_ROWS = 20_000
_LONE_ROWS = 200_000
"""The most rows that the start is fitted to, with parents and without."""
_TUNING_DRAWS = 2
_ROUND_DRAWS = (2, 4)
"""The completions of each range, in each round of EM."""
_MOST_STOOD_FOR = 10.0
"""A late row and those that never entered weigh at most this many rows together."""
_LEAST_UNSEEN = 0.005
"""A row that was this unlikely to miss its entry stands for no others."""
_GOLDEN = (np.sqrt(5) - 1) / 2

Law = Callable[[Array], Batch]


def drawn_within(batch: Batch, lower: Array, upper: Array, ranks: Array) -> Array:
    """The values with these ranks under the law, as cut to each closed range."""
    scores = special.ndtri(ranks.clip(1e-6, 1 - 1e-6))
    return values_at(batch, Range(lower, upper, None), scores)[0]


def _completions(law: Law, draws: int, sample: Sample, lower: Array, upper: Array) -> Sample:
    """Several rows for each, which share its weight and its group, and its range evenly."""
    origin = np.arange(len(sample)).repeat(draws)
    place = np.tile(np.arange(draws), len(sample))
    rows = sample[origin]
    ranks = (place + rows.key * 2.0**24 % 1) / draws
    y = drawn_within(law(rows.x), lower[origin], upper[origin], ranks)
    key = (rows.key + _GOLDEN * (place + 1)) % 1
    return Sample(np.column_stack([rows.x, y]), rows.weight / draws, rows.group, key)


def _completed(law: Law, draws: int, sample: Sample) -> Sample:
    """A row that entered with chance p stands for (1 - p) / p that did not (Turnbull 1976)."""
    assert sample.notes is not None
    lower, upper, entry = (sample.notes[:, k] for k in (LOWER, UPPER, ENTRY))
    odds = np.zeros(len(sample))
    if (late := np.flatnonzero(entry > -np.inf)).size:
        passing = law(sample.x[late]).sf(entry[late], np.arange(len(late)))
        odds[late] = 1 / np.maximum(passing, 1e-12) - 1
    weight = sample.weight * np.minimum(_MOST_STOOD_FOR / (1 + odds), 1.0)
    sample = Sample(sample.values, weight, sample.group, sample.key)
    is_range = np.isnan(sample.y)
    parts = [sample[~is_range]]
    if is_range.any():
        lower = np.maximum(
            lower, np.nextafter(entry, np.inf), where=entry > -np.inf, out=lower.copy()
        )
        parts.append(_completions(law, draws, sample[is_range], lower[is_range], upper[is_range]))
    if (rows := odds > _LEAST_UNSEEN).any():
        unseen = replace(sample, weight=weight * odds, key=sample.key * 2.0**8 % 1)[rows]
        parts.append(_completions(law, draws, unseen, np.full(len(unseen), -np.inf), entry[rows]))
    joined = Sample.join(parts)
    return joined[np.argsort(joined.group, kind="stable")]


def _on_scale(start: Start, sample: Sample) -> Sample:
    z = start.transformation(start.spread(sample).y)
    return sample.having(np.column_stack([sample.x, z]))


@dataclass(frozen=True, eq=False)
class CensoredSettings(Settings):
    estimator: Estimator
    inner: Settings


@dataclass(frozen=True, eq=False)
class CensoredEstimator:
    """Takes rows with notes, whose response is NaN where it is a range.

    Attributes:
        inner: The estimator of completed rows.
        transforms: Whether that is a `NumberEstimator`, to work on the start's scale.
    """

    inner: Estimator
    bounds: Bounds
    is_whole: bool
    transforms: bool

    def _rows(self, rows: Rows, start: Start, law: Law, draws: int) -> Rows:
        completed = rows.map(partial(_completed, law, draws))
        if self.transforms:
            completed = completed.map(partial(_on_scale, start))
        return completed.worked_out()

    def _started(self, rows: Rows) -> tuple[Start, Rows]:
        start = Start.fit(rows.split(_START_ROWS)[0], self.bounds, self.is_whole)
        return start, self._rows(rows, start, start.given, _TUNING_DRAWS)

    def _law(self, start: Start, completed: Rows, settings: CensoredSettings) -> ConditionalLaw:
        law = settings.estimator.fit(completed, settings.inner)
        if not self.transforms:
            return law
        # Other rows than the tuning ones move the scale, and the bounds with it.
        return start.around(replace(cast(Mixture, law), bounds=start.latent_bounds))

    def tune(self, rows: Rows, rng: np.random.Generator) -> CensoredSettings:
        start, completed = self._started(rows)
        estimator = self.inner
        if self.transforms:
            estimator = replace(cast(NumberEstimator, estimator), bounds=start.latent_bounds)
        found = estimator.tune(completed, rng)
        description = f"censored{', transformed' * self.transforms}: {found.description}"
        settings = CensoredSettings(np.nan, description, found.relevance, estimator, found)
        rows.memo[settings] = start, completed
        return settings

    def fit(self, rows: Rows, settings: CensoredSettings) -> ConditionalLaw:
        start, completed = rows.memo.pop(settings, None) or self._started(rows)
        draft = replace(settings, inner=settings.inner.for_draft())
        parents = plain_numbers(rows.split(1)[0].x.shape[1])
        for draws in _ROUND_DRAWS:
            law = self._law(start, completed, draft)
            completed = self._rows(rows, start, law.reading(parents, 0.0).given, draws)
        return self._law(start, completed, settings)


@dataclass(frozen=True, eq=False)
class LoneEstimator:
    """Without parents the start can take any shape, and EM would only add noise to it."""

    bounds: Bounds
    is_whole: bool

    def tune(self, rows: Rows, rng: np.random.Generator) -> Settings:
        return Settings(np.nan, "censored, transformed: normal", np.empty(0))

    def fit(self, rows: Rows, settings: Settings) -> ConditionalLaw:
        return Start.fit(rows.split(_LONE_ROWS)[0], self.bounds, self.is_whole).law(np.empty(0))

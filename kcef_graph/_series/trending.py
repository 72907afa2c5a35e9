"""Fitting a column's trend: its link, its period, and an average of filters.

Each filter counts by its held-out likelihood, which is more robust than choosing one.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._numerics.links import Link
from kcef_graph._series.holdout import Holdout, recency
from kcef_graph._series.sheet import Sheet
from kcef_graph._series.signals import Number
from kcef_graph._series.tape import Recording, zero_if_unknown
from kcef_graph._series.trend import Filter, Movement, Remainder, Trend

LEAST_ROWS = 20
"""With fewer rows that follow another, nothing can be chosen."""
_POWERS = (0.5, 0.0)
_FLOOR_SHARE = 0.1
"""Of the least training value: where a link stops following a path towards 0."""
_ORDERS = (0, 1, 2, 3, 5, 9, 13)
_ROWS_A_LAG = 8
_HALF_LIVES = (1.0, 3.0, 9.0, 27.0, 0.0)
_SEASON_HALF_LIVES = (1.0, 2.0, 5.0, 0.0)
_LEAST_PERIODS = 3
_LONGEST_PERIOD = 200
_PERIOD_EVIDENCE = 3.0
"""The held-out nats that a period must gain beyond the log of their number, unless the calendar
suggests it."""
_HARMONIC_SHARE = 0.6
"""A period's divisor takes its place if it has this share of its autocorrelation."""
_PENALTY = 1.0
_TEMPERATURE = 10.0
"""Held-out nats are divided by this. One step ahead says little about many, so the filters that
are nearly as good deserve a share."""
_MOST_FILTERS = 8
_LEAST_SHARE = 0.01
_MOST_PERSISTENCE = 0.995
"""A remainder whose coefficients sum to more would never die away."""


class _Scored(NamedTuple):
    filter: Filter
    score: float


def links_for(values: Array) -> list[Link]:
    least = float(np.nanmin(values))
    if least <= 0:
        return [Link()]
    floor = float(10 ** np.floor(np.log10(_FLOOR_SHARE * least)))
    return [Link(), *(Link(power, floor) for power in _POWERS)]


def log_jacobian(link: Link, values: Array, holdout: Holdout) -> float:
    """What makes held-out likelihoods under different links comparable."""
    return float(-(holdout.weight * holdout.is_scored) @ np.log(link.stretch(values)))


def _models(lags: tuple[int, ...], order: int, is_seasonal: bool) -> Array:
    """Masks over `Remainder.regressors`: the first lags, and at most one running mean."""
    orders = [own for own in _ORDERS if own <= order]
    means = range(-1, len(_HALF_LIVES))
    extras = [(False, False), (True, False), (False, True)] if is_seasonal else [(False, False)]
    return np.array(
        [
            [
                is_shrunk,
                *(steps <= own or (has_echo and steps == lags[-1]) for steps in lags),
                *(k == mean for k in range(len(_HALF_LIVES))),
            ]
            for own, mean, (is_shrunk, has_echo) in product(orders, means, extras)
        ]
    )


@dataclass(frozen=True, eq=False)
class _Search:
    sheet: Sheet
    weight: Array
    column: Hashable

    @property
    def values(self) -> Array:
        return self.sheet.recording().now(Number(self.column))

    @property
    def span(self) -> int:
        """The length of a typical row's group."""
        return int(np.median(self.sheet.lengths.repeat(self.sheet.lengths)))

    def holdout(self, period: int) -> Holdout:
        is_known = ~np.isnan(self.values)
        is_usable = is_known & np.roll(is_known, 1) & (self.sheet.present.position > period)
        return Holdout.of(self.sheet, self.weight * recency(self.sheet), is_usable)

    def _remainders(self, link: Link, period: int) -> Iterator[Remainder]:
        number = Number(self.column, link)
        centre = float(np.nanmean(link(self.values)))
        half_lives = _SEASON_HALF_LIVES if period else (0.0,)
        for is_change, half_life in product((True, False), half_lives):
            yield Remainder(Movement(number, is_change, centre), period, half_life)

    def _fitted(self, tape: Recording, remainder: Remainder, holdout: Holdout) -> _Scored:
        order = min(_ORDERS[-1], len(holdout) // _ROWS_A_LAG, self.span // 3)
        lags = tuple(range(1, max(own for own in _ORDERS if own <= order) + 1))
        if remainder.period > len(lags):
            lags += (remainder.period,)
        x = np.column_stack(remainder.regressors(tape, lags, _HALF_LIVES))[holdout.rows]
        y = (tape.now(remainder.movement.number) - remainder.offset(tape))[holdout.rows]
        regressions = holdout.regressions(x, y[:, None], _PENALTY)
        models = _models(lags, order, remainder.period > 0)
        coefficients = regressions.coefficients(models)
        scores = regressions.scores(models) / _TEMPERATURE
        scores[coefficients[:, 2:].sum(axis=1) > _MOST_PERSISTENCE] = -np.inf
        shares = special.softmax(scores)
        shares[shares < _LEAST_SHARE * shares.max()] = 0.0
        intercept, season, *slopes = (shares @ coefficients / shares.sum()).tolist()
        of_lags = {k: own for k, own in zip(lags, slopes, strict=False) if own}
        of_means = {k: own for k, own in zip(_HALF_LIVES, slopes[len(lags) :], strict=True) if own}
        kept = (season, *of_lags.values(), *of_means.values())
        found = Filter(remainder, tuple(of_lags), tuple(of_means), intercept, kept)
        return _Scored(found, float(special.logsumexp(scores) - np.log(len(scores))))

    def filters(self, link: Link, period: int, holdout: Holdout) -> list[_Scored]:
        tape = self.sheet.recording()
        jacobian = log_jacobian(link, self.values[holdout.rows], holdout) / _TEMPERATURE
        fits = (self._fitted(tape, own, holdout) for own in self._remainders(link, period))
        return [_Scored(fit.filter, fit.score + jacobian) for fit in fits]

    def likeliest_period(self, link: Link) -> int:
        """The lag at which the column's changes correlate most, or a divisor that nearly does."""
        tape = self.sheet.recording()
        change = Movement(Number(self.column, link), True, 0.0)
        centre = np.nanmean(tape.now(change))
        now = zero_if_unknown(tape.now(change) - centre)
        lags = range(2, min(self.span // _LEAST_PERIODS, _LONGEST_PERIOD) + 1)
        products = {k: float(now @ zero_if_unknown(tape.earlier(change, k) - centre)) for k in lags}
        best = max(products, key=products.__getitem__, default=0)
        strong = (k for k in lags if products[k] >= _HARMONIC_SHARE * products[best])
        return next((k for k in strong if best % k == 0), 0)

    def period_gain(self, link: Link, period: int) -> float:
        holdout = self.holdout(period)
        if len(holdout) < LEAST_ROWS:
            return -np.inf
        seasonal = _evidence(self.filters(link, period, holdout))
        return _TEMPERATURE * (seasonal - _evidence(self.filters(link, 0, holdout)))

    def period(self, link: Link, cycles: list[float]) -> int:
        longest = min(self.span // _LEAST_PERIODS, _LONGEST_PERIOD)
        costs = {self.likeliest_period(link): _PERIOD_EVIDENCE + np.log1p(longest)}
        costs |= {round(cycle): 0.0 for cycle in cycles}
        gains = {k: self.period_gain(link, k) - costs[k] for k in costs if 1 < k <= longest}
        gains[0] = 0.0
        return max(gains, key=gains.__getitem__)


def _evidence(fits: list[_Scored]) -> float:
    return float(special.logsumexp([fit.score for fit in fits]) - np.log(len(fits)))


def _averaged(fits: list[_Scored]) -> Trend:
    best = sorted(fits, key=lambda fit: -fit.score)[:_MOST_FILTERS]
    best = [fit for fit in best if fit.score >= best[0].score + np.log(_LEAST_SHARE)]
    shares = tuple(special.softmax([fit.score for fit in best]).tolist())
    return Trend(best[0].filter.remainder.movement.number, tuple(f.filter for f in best), shares)


def fit_trend(
    sheet: Sheet, weight: Array, column: Hashable, cycles: list[float] | None
) -> Trend | None:
    """None if the rows are too few. `cycles` are the calendar's, and None for irregular visits."""
    search = _Search(sheet, weight, column)
    if len(search.holdout(0)) < LEAST_ROWS:
        return None
    links = links_for(search.values)
    period = 0 if cycles is None else search.period(links[-1], cycles)
    holdout = search.holdout(period)
    return _averaged(max((search.filters(link, period, holdout) for link in links), key=_evidence))


def beats_the_mean(sheet: Sheet, weight: Array, trend: Trend) -> bool:
    """On held-out rows. The trend itself has seen all rows, and so would always seem to."""
    search, link = _Search(sheet, weight, trend.column), trend.number.link
    holdout = search.holdout(trend.period)
    values = search.values[holdout.rows]
    constant = holdout.regressions(np.empty((len(values), 0)), link(values)[:, None], _PENALTY)
    score = constant.scores(np.empty((1, 0), dtype=bool))[0] + log_jacobian(link, values, holdout)
    return bool(
        _TEMPERATURE * max(f.score for f in search.filters(link, trend.period, holdout)) > score
    )


def refit_trend(sheet: Sheet, weight: Array, trend: Trend) -> Trend:
    """With the same link and period."""
    search = _Search(sheet, weight, trend.column)
    return _averaged(search.filters(trend.number.link, trend.period, search.holdout(trend.period)))

"""The line that a wandering column follows: choosing its terms, and fitting their slopes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.lags import Lag
from kcef_graph._laws.anchored import Line
from kcef_graph._numerics.links import Link
from kcef_graph._series.holdout import Holdout
from kcef_graph._series.recipe import Allowance, Anchor, Recipe, Term
from kcef_graph._series.selection import filled, forward
from kcef_graph._series.signals import numbers_of, reach_of
from kcef_graph._series.survey import Survey
from kcef_graph._series.tape import Tape
from kcef_graph._series.trend import Spread, Trend
from kcef_graph._series.trending import links_for, log_jacobian

_PENALTY = 1e-6
"""Next to none, since a shrunk slope would flatten a trend and understate an effect."""


class _Terms(NamedTuple):
    fixed: list[Term]
    offers: list[tuple[Term, ...]]


def _origin(survey: Survey, allowance: Allowance, depth: int) -> Hashable:
    """The best guess of a column from its own past."""
    column = allowance.column
    if column in allowance.histories and depth and not survey.is_sparse(column):
        trend = survey.trend(column)
        return trend if trend and trend.reach <= depth else Lag(column)
    lags = [p for p in allowance.named if isinstance(p, Lag) and p.column == column]
    return min((lag for lag in lags if lag.steps <= depth), key=reach_of, default=None)


def _link_of(survey: Survey, parent: Hashable, link: Link) -> Link:
    """A column that wanders and stays positive goes on the same scale as the node."""
    column = parent.column if isinstance(parent, Lag) else parent
    if column not in survey.sheet.schema or not survey.wanders(column):
        return Link()
    offered = links_for(numbers_of(column, survey.tape))
    return next((own for own in offered if own.power == link.power), Link())


def _terms(survey: Survey, allowance: Allowance, origin: Hashable, link: Link) -> _Terms:
    """Slopes on the column's own past sum to 1, unless held-out rows ask for the origin's own."""
    column = allowance.column
    level = () if origin is None else (Term(origin, link),)
    terms = _Terms([], [level] if level and not isinstance(origin, Trend) else [])
    numbers = (p for p in allowance.named if survey.is_number(p) and not survey.is_filled(p))
    for parent in (p for p in numbers if p != origin):
        if isinstance(parent, Lag) and parent.column == column:
            terms.fixed.append(Term(parent, link, origin))
            continue
        own = _link_of(survey, parent, link)
        is_change = level and parent in allowance.lagged and survey.wanders(parent)
        usual = (survey.trend(parent) or Lag(parent)) if is_change else None
        terms.fixed.append(Term(parent, own, usual))
        terms.offers.extend([(Term(parent, own), *level), (Term(parent, own),)])
    for other in (c for c in allowance.lagged if c != column and survey.is_number(c)):
        own = _link_of(survey, other, link)
        last = Term(Lag(other), own)
        terms.offers.extend([(Term(Lag(other), own, Lag(other, 2)),), (last,), (last, *level)])
    if allowance.has_calendar:
        terms.offers.extend(tuple(Term(wave, Link()) for wave in own) for own in survey.waves)
    if isinstance(origin, Trend) and (terms.fixed or len(allowance.lagged) > 1):
        terms.offers.append(level)
        if column in allowance.lagged:
            terms.offers.append((Term(Lag(column), link, origin),))
    return terms


def _residual(tape: Tape, column: Hashable, link: Link, origin: Hashable) -> Array:
    values = link(numbers_of(column, tape))
    return values if origin is None else values - link(numbers_of(origin, tape))


def _design(tape: Tape, terms: tuple[Term, ...] | list[Term], rows: Array) -> Array:
    return np.array([term.on(tape)[rows] for term in terms]).reshape(len(terms), len(rows)).T


def _best_spread(survey: Survey, offers: list[Spread], errors: Array, rows: Array) -> Spread | None:
    """By the likelihood of Laplace errors. A spread is made of earlier rows alone."""

    def score(logs: Array) -> float:
        sizes = np.abs(errors) * np.exp(-logs)
        return float(-len(rows) * np.log(sizes.mean() + 1e-300) - logs.sum())

    scores: dict[Spread | None, float] = {None: score(np.zeros(len(rows)))}
    scores |= {spread: score(survey.tape.now(spread)[rows]) for spread in offers}
    return max(scores, key=scores.__getitem__)


def _anchor_under(
    survey: Survey, allowance: Allowance, depth: int, holdout: Holdout, link: Link
) -> tuple[Anchor, float]:
    column, tape = allowance.column, survey.tape
    origin = _origin(survey, allowance, depth)
    found = _terms(survey, allowance, origin, link)

    def is_near(term: Term) -> bool:
        return max(map(reach_of, term.parents)) <= depth

    fixed = [t if is_near(t) else t._replace(less=None) for t in found.fixed]
    fixed = list(filter(is_near, fixed))
    offers = [offer for offer in found.offers if all(map(is_near, offer))]
    terms = list(dict.fromkeys([*fixed, *(term for offer in offers for term in offer)]))
    x = _design(tape, terms, holdout.rows)
    y = filled(_residual(tape, column, link, origin)[holdout.rows])
    regressions = holdout.regressions(filled(x), y[:, None], _PENALTY)
    steps = np.array([[term in offer for term in terms] for offer in offers], dtype=bool)
    model = forward(regressions, np.arange(len(terms)) < len(fixed), steps, ~np.isnan(x))[0]
    intercept, *slopes = regressions.coefficients(model[None])[0]
    spreads = survey.spreads(column) if isinstance(origin, Trend) else []
    spread = _best_spread(survey, spreads, y - intercept - filled(x) @ slopes, holdout.rows)
    anchor = Anchor(link, origin, tuple(terms[k] for k in np.flatnonzero(model)), spread)
    jacobian = log_jacobian(link, numbers_of(column, tape)[holdout.rows], holdout)
    return anchor, float(regressions.scores(model[None])[0]) + jacobian


def chosen_anchor(
    survey: Survey, allowance: Allowance, depth: int, holdout: Holdout
) -> Anchor | None:
    """Of parents that reach back at most `depth` rows. None if no number is among them."""
    origin = _origin(survey, allowance, depth)
    links = links_for(numbers_of(allowance.column, survey.tape))
    if isinstance(origin, Trend):
        links = [origin.number.link]
    trials = (_anchor_under(survey, allowance, depth, holdout, link) for link in links)
    anchor = max(trials, key=lambda trial: trial[1])[0]
    return anchor if anchor.parents else None


def fit_line(recipe: Recipe, tape: Tape, rows: Array, weight: Array) -> Line:
    """By weighted least squares, on rows that have the column and its parents."""
    anchor, parents = recipe.anchor, recipe.parents
    assert anchor is not None
    x = _design(tape, anchor.terms, rows)
    y = _residual(tape, recipe.column, anchor.link, anchor.origin)[rows]
    if anchor.spread is not None:
        weight = weight * np.exp(-2 * tape.now(anchor.spread)[rows])
    whole = Holdout(rows, weight / weight.mean(), np.array([0, len(rows)]), np.zeros((1, 1)))
    regressions = whole.regressions(x, y[:, None], _PENALTY)
    intercept, *found = regressions.coefficients(np.ones((1, x.shape[1]), dtype=bool))[0]
    slopes = np.zeros(len(parents))
    links = dict.fromkeys(parents, Link())
    if anchor.origin is not None:
        slopes[parents.index(anchor.origin)] = 1.0
        links[anchor.origin] = anchor.link
    for term, slope in zip(anchor.terms, found, strict=True):
        for parent, sign in zip(term.parents, (1, -1), strict=False):
            slopes[parents.index(parent)] += sign * slope
            links[parent] = term.link
    column = tape.schema[recipe.column]
    is_whole = isinstance(column.kind, Integer)
    lower, upper = column.bounds
    return Line(
        anchor.link,
        float(intercept),
        slopes,
        tuple(links.values()),
        None if anchor.spread is None else parents.index(anchor.spread),
        (lower - is_whole / 2, upper + is_whole / 2),
        is_whole,
    )

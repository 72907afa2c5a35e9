"""What a graph allows a node to read, and what was chosen from that."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kcef_graph._common.types import Array
from kcef_graph._numerics.links import Link
from kcef_graph._series.signals import Moment, numbers_of, reach_of
from kcef_graph._series.tape import Tape
from kcef_graph._series.trend import Spread, Surprise, Trend


@dataclass(frozen=True)
class Allowance:
    """The parents of one column.

    Attributes:
        named: Those that it has in any case: columns of its own row, lags and the time.
        histories: The columns of which it may read summaries.
        lagged: The columns of which it may read any lags.
    """

    column: Hashable
    named: tuple[Hashable, ...]
    histories: tuple[Hashable, ...] = ()
    lagged: tuple[Hashable, ...] = ()

    @property
    def has_calendar(self) -> bool:
        """Whether it may read the seasons and the time."""
        return bool(self.lagged) or any(isinstance(parent, Moment) for parent in self.named)


class Term(NamedTuple):
    """A regressor of a line: a parent, perhaps `less` another, both on the scale of a link."""

    parent: Hashable
    link: Link
    less: Hashable = None

    @property
    def parents(self) -> tuple[Hashable, ...]:
        return (self.parent,) if self.less is None else (self.parent, self.less)

    def on(self, tape: Tape) -> Array:
        values = self.link(numbers_of(self.parent, tape))
        return values if self.less is None else values - self.link(numbers_of(self.less, tape))


@dataclass(frozen=True)
class Anchor:
    """link(centre) is the `origin`, if there is one, plus a regression on the terms."""

    link: Link
    origin: Hashable
    terms: tuple[Term, ...]
    spread: Spread | None

    @property
    def parents(self) -> tuple[Hashable, ...]:
        found = (self.origin, *(p for term in self.terms for p in term.parents), self.spread)
        return tuple(dict.fromkeys(parent for parent in found if parent is not None))


@dataclass(frozen=True)
class Recipe:
    """How one of a column's laws is made.

    Attributes:
        seen: The parents of the learned law.
        margin: How far beyond their training range it follows features, as a share of that range.
    """

    column: Hashable
    seen: tuple[Hashable, ...]
    anchor: Anchor | None
    margin: float

    @property
    def parents(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys([*self.seen, *(self.anchor.parents if self.anchor else ())]))

    @property
    def reach(self) -> int:
        return max(map(reach_of, self.parents), default=0)

    def with_trends(self, trends: Mapping[Trend, Trend]) -> "Recipe":
        def renewed(parent: Hashable) -> Hashable:
            if isinstance(parent, Spread | Surprise):
                return replace(parent, trend=trends[parent.trend])
            return trends[parent] if isinstance(parent, Trend) else parent

        anchor = self.anchor
        if anchor is not None:
            terms = tuple(Term(renewed(t.parent), t.link, renewed(t.less)) for t in anchor.terms)
            spread = anchor.spread and replace(anchor.spread, trend=trends[anchor.spread.trend])
            anchor = Anchor(anchor.link, renewed(anchor.origin), terms, spread)
        return replace(self, seen=tuple(map(renewed, self.seen)), anchor=anchor)

    @property
    def trends(self) -> list[Trend]:
        found = (p.trend if isinstance(p, Spread | Surprise) else p for p in self.parents)
        return [own for own in found if isinstance(own, Trend)]

"""A censored table as the plain columns that record it, and back.

A synthetic table must show who was censored and when, which a law of the true values does not say.
So events, entries and exposures are modelled like any other column. A column with ranges becomes
the form of each cell, its first number and, if that is an interval's, its width.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._data import cells
from kcef_graph._data.frames import from_columns
from kcef_graph._data.infer import holds_ranges, infer_schema
from kcef_graph._data.names import locate
from kcef_graph._data.observation import Observation
from kcef_graph._data.ranges import Between, Span, span_of, split_sign
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Kinds

_LEAST_REPEATS = 5
_MOST_REPEATED = 30
"""So many ranges that repeat, as a limit of detection does, are each a form of their own."""
_LEAST_AT_END = 20
_VALUE = "value"


def _text(number: Any) -> str:
    return f"{number:.15g}"


def _like(example: Any, span: Span) -> Any:
    """A cell with these ends, written as the example is."""
    if isinstance(example, Between):
        return Between(span.lower, span.upper)
    lower = -np.inf if span.lower is None else span.lower
    upper = np.inf if span.upper is None else span.upper
    if isinstance(example, pd.Interval):
        return pd.Interval(lower, upper, example.closed)
    text = cells.tidy(example)
    if signs := split_sign(text):
        return signs[0] + _text(upper if span.lower is None else lower) + signs[2]
    return f"{text[0]}{_text(lower)}, {_text(upper)}{text[-1]}"


def _width(span: Span) -> Any:
    width = span.upper - span.lower
    return float(f"{width:.12g}") if isinstance(width, float) else width


@dataclass(frozen=True, eq=False)
class _Ranged:
    """One column with ranges.

    Attributes:
        fixed: For each form that is always the same cell, that cell.
        examples: For each other form, a cell whose numbers are to be replaced.
    """

    name: Hashable
    dtype: Any
    is_text: bool
    fixed: dict[str, Any]
    examples: dict[str, Any]

    @property
    def form(self) -> str:
        return f"{self.name} (form)"

    @property
    def width(self) -> str:
        return f"{self.name} (width)"

    @classmethod
    def split(
        cls, name: Hashable, series: pd.Series
    ) -> tuple["_Ranged", dict[Hashable, pd.Series]]:
        rows, values = cells.distinct(series, name)
        counts = np.bincount(rows[rows >= 0])
        spans = [span_of(value) for value in values]
        common = [k for k in np.argsort(-counts, kind="stable") if spans[k] is not None]
        repeated = {k for k in common[:_MOST_REPEATED] if counts[k] >= _LEAST_REPEATS}
        is_text = all(isinstance(value, str) for value in values)
        found = cls(name, series.dtype, is_text, {}, {})
        patterns: dict[Hashable, str] = {}
        parts: list[tuple[Any, Any, Any]] = []
        for k, (value, span) in enumerate(zip(values, spans, strict=True)):
            if span is None:
                number = cells.number(value)
                number = value if number is None else number
                parts.append((None if pd.isna(number) else _VALUE, number, None))
                continue
            if k in repeated:
                found.fixed[form := f"range {k}"] = value
            else:
                pattern = (
                    isinstance(value, str),
                    isinstance(value, Between),
                    span.lower is None,
                    span.upper is None,
                    *span[2:],
                )
                form = patterns.setdefault(pattern, f"form {k}")
                found.examples.setdefault(form, value)
            is_wide = k not in repeated and span.lower is not None and span.upper is not None
            first = span.upper if span.lower is None else span.lower
            parts.append((form, first, _width(span) if is_wide else None))
        table = pd.DataFrame(parts, columns=["form", "first", "width"], dtype=object)
        columns = {found.form: table["form"], name: table["first"]}
        if len(widths := table["width"].dropna()):
            columns[found.width] = table["width"].where(table["width"].notna(), 0 * widths.iloc[0])
        return found, {
            key: own.infer_objects().reindex(rows).set_axis(series.index)
            for key, own in columns.items()
        }

    def _cell(self, form: Any, first: Any, width: Any) -> Any:
        if form in self.fixed:
            return self.fixed[form]
        if pd.isna(form) or pd.isna(first):
            return None
        if form == _VALUE:
            return _text(first) if self.is_text else first
        example = self.examples[form]
        span = span_of(example)
        assert span is not None
        if span.lower is None or span.upper is None:
            return _like(example, Span(None, first) if span.lower is None else Span(first, None))
        last = first if pd.isna(width) else first + width
        return _like(example, Span(first, float(_text(last)) if isinstance(last, float) else last))

    def joined(self, made: pd.DataFrame) -> pd.Series:
        widths = made.get(self.width, [None] * len(made))
        found = map(self._cell, made[self.form], made[self.name], widths)
        series = pd.Series(list(found), made.index, object)
        return series if isinstance(self.dtype, pd.CategoricalDtype) else series.astype(self.dtype)


def _study_ends(name: Hashable, observation: Observation, frame: pd.DataFrame) -> dict[Any, Any]:
    """The times at which many rows were censored and none had an event, each with such a code."""
    if observation.events is None:
        return {}
    rows, times = cells.distinct(frame[name], name)
    is_censored = observation.censored(name, frame, rows >= 0)
    censored = np.bincount(rows[is_censored], minlength=len(times))
    is_end = (censored == np.bincount(rows[rows >= 0])) & (censored >= _LEAST_AT_END)
    codes = frame[observation.events]
    return {times[k]: codes.iloc[int(np.argmax(rows == k))] for k in np.flatnonzero(is_end)}


@dataclass(frozen=True, eq=False)
class Censoring:
    """`frame` is the table with its ranges taken apart, and each column after its companions."""

    frame: pd.DataFrame
    names: list[Hashable]
    ranged: list[_Ranged]
    observations: dict[Hashable, Observation]
    study_ends: dict[Hashable, dict[Any, Any]]

    @classmethod
    def of(
        cls, frame: pd.DataFrame, nodes: Sequence[Hashable], kinds: Kinds, roles: Roles
    ) -> "Censoring":
        """`nodes` are the columns that a graph names, if it does."""
        names = list(frame.columns)
        blanked = roles.blanked(frame)
        reserved = roles.named(names)
        wanted = [names[k] for k in locate(nodes, names).values()] if nodes else names
        declared = {names[k]: (kinds or {})[n] for n, k in locate(kinds or (), names).items()}
        observations = {n: own for n, own in roles.observations(names).items() if n in wanted}
        with_ranges = [
            name
            for name, series in blanked.items()
            if name in wanted
            and name not in reserved
            and holds_ranges(name, series, declared.get(name))
        ]
        if not (observations or with_ranges):
            return cls(frame, names, [], {}, {})
        weighed = blanked.iloc[roles.marks(frame).rows]
        # This refuses what a fit would.
        infer_schema(weighed, [*observations, *with_ranges], kinds, roles)
        own = dict(frame.items())
        columns: dict[Hashable, pd.Series] = {}
        ranged = []
        for name, series in blanked.items():
            companions = observations[name].columns[::-1] if name in observations else []
            columns |= {companion: own[companion] for companion in companions}
            if name in with_ranges:
                found, parts = _Ranged.split(name, series)
                ranged.append(found)
                columns |= parts
            columns.setdefault(name, own[name])
        ends = {name: _study_ends(name, own, weighed) for name, own in observations.items()}
        return cls(from_columns(columns, frame.index), names, ranged, observations, ends)

    @property
    def parts(self) -> dict[Hashable, list[Hashable]]:
        """For each censored column, all that record it, in order."""
        parts = {name: [*own.columns[::-1], name] for name, own in self.observations.items()}
        for own in self.ranged:
            before = parts.get(own.name, [own.name])[:-1]
            parts[own.name] = [
                *before,
                own.form,
                own.name,
                *[own.width] * (own.width in self.frame),
            ]
        return parts

    def graph(self, given: nx.DiGraph) -> nx.DiGraph:
        """The graph in which a column's parts share its parents and its children."""
        graph = nx.DiGraph(given)
        parts = self.parts
        spelled = {node: node for node in given} | {
            node: list(parts)[k] for node, k in locate(given, parts).items()
        }
        for node in (node for node in nx.topological_sort(given) if spelled[node] in parts):
            own = [node if part == spelled[node] else part for part in parts[spelled[node]]]
            parents, children = list(graph.pred[node]), list(graph.succ[node])
            edges = [*product(parents, own), *combinations(own, 2), *product(own, children)]
            graph.add_nodes_from(own)
            for parent, child in edges:
                # Two columns may share a companion.
                if not nx.has_path(graph, child, parent):
                    graph.add_edge(parent, child)
        return graph

    def restored(self, made: pd.DataFrame) -> pd.DataFrame:
        """Synthetic rows of `frame`, as the table would have recorded them."""
        if not self.parts:
            return made
        columns = dict(made.items())
        for own in self.ranged:
            columns[own.name] = own.joined(made)
            del columns[own.form]
            columns.pop(own.width, None)
        for name, observation in self.observations.items():
            companions = [columns[companion] for companion in observation.columns]
            columns[name] = columns[name].mask(np.any([own.isna() for own in companions], axis=0))
            for time, code in self.study_ends[name].items():
                is_end = (columns[name] == time).to_numpy(bool, na_value=False)
                columns[observation.events] = columns[observation.events].mask(is_end, code)
            if observation.exposure is not None:
                columns[name] = columns[name].mask(columns[observation.exposure] == 0, 0)
        order = [name for name in dict.fromkeys([*self.names, *columns]) if name in columns]
        return from_columns({name: columns[name] for name in order}, made.index)

"""From a table and what its graph allows to a `Process`, and to bootstrap replicates of that."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import parallel_map, progress_bar, single_threaded, streams
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.lags import Lag
from kcef_graph._data.names import locate
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Kinds
from kcef_graph._fit.concealing import rounded_ranges
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.units import reweighted
from kcef_graph._laws.factor import Factor
from kcef_graph._series.choosing import Lesson, lessons, openings
from kcef_graph._series.fitting import Taught, sample_of, spans_of, units_of
from kcef_graph._series.process import Process, network_of_row
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.sheet import Sheet, column_of, groups_of, read_cells, sheet_of
from kcef_graph._series.signals import is_feature, reach_of
from kcef_graph._series.slips import without_slips
from kcef_graph._series.survey import Survey
from kcef_graph._series.timeline import Timeline, timeline_of
from kcef_graph._series.trending import refit_trend
from kcef_graph._stating.assembly import graph_of
from kcef_graph._stating.forms import Form, parents_of

_REFUSED_ROLES = {
    "counts": "each row has its own place in time. Repeat a whole group for each of its count",
    "entry": "a row's law is given the rows before it. Leave it out",
    "exposure": "a lagged count says little without its own. Make the exposure a column instead",
}


def check_roles(roles: Roles, time: Hashable) -> None:
    for role, reason in _REFUSED_ROLES.items():
        if roles.has(role):
            raise DataError(f"{role}= does not go with time=, since {reason}.")
    is_listed = roles.has("groups") and not replace(roles, weights=None).by_name
    if is_listed or not isinstance(time, Hashable):
        raise DataError(
            "With time=, the time and the groups must each be the name of one column, so that the "
            "model can find them in later tables. Add them to the table, joining several into one."
        )


@dataclass(frozen=True, eq=False)
class Ordered:
    """A training table in the order of time.

    Attributes:
        roles: How its rows were collected, as a model remembers it.
        constants: The columns that never change within a group.
    """

    sheet: Sheet
    weight: Array
    timeline: Timeline
    roles: Roles
    ranges: Array
    constants: tuple[Hashable, ...]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        time: Hashable,
        names: Sequence[Hashable] | None,
        kinds: Kinds,
        roles: Roles,
    ) -> "Ordered":
        """The named columns, or every usable one."""
        check_roles(roles, time)
        frame = as_frame(frame)
        times = column_of(frame, time, "time")
        groups = None
        if roles.has("groups"):
            groups = column_of(frame, cast(Hashable, roles.groups), "groups").name
        timeline = timeline_of(times.name, times, groups_of(frame, groups)[0])
        kinds = {name: kind for name, kind in (kinds or {}).items() if name != times.name}
        unmodelled = [times.name]
        if groups is not None and locate(names or (), [groups]):
            kinds = {groups: Categorical(), **kinds}
        elif groups is not None:
            unmodelled.append(groups)
        cells = frame.loc[:, [name not in unmodelled for name in frame.columns]]
        # Rows that are said to have groups are not searched for copies, as a series has by chance.
        plain = replace(roles.within(cells.columns), groups=np.arange(len(frame)) % 2)
        intake = Intake.of(cells, names, kinds, plain, np.random.default_rng(0))
        schema = intake.schema
        sheet = sheet_of(frame, schema, read_cells(schema, frame), timeline, groups)
        sheet = without_slips(sheet, frame)
        constants = tuple(filter(sheet.is_constant, schema.names))
        weight = np.append(roles.weight(frame), 0.0)[sheet.source]
        ranges = rounded_ranges(schema, intake.rows.ranges(schema, list(range(len(schema.names)))))
        memory = replace(roles.remembered(), groups=groups)
        return cls(sheet.with_constants(constants), weight, timeline, memory, ranges, constants)

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.sheet, self.weight, self.timeline)

    def span(self, name: Hashable) -> Array:
        return self.ranges[:, self.sheet.schema.index(name)]

    @property
    def changing(self) -> tuple[Hashable, ...]:
        return tuple(name for name in self.sheet.schema.names if name not in self.constants)

    @property
    def column_order(self) -> list[Hashable]:
        """For a keyword graph, in which what is constant must be able to shape what changes."""
        return [*self.constants, *self.changing]


def _first_rows(table: Ordered, allowance: Allowance) -> Lesson:
    """For a column that is constant within groups, each of which counts once if they are many."""
    named = tuple(parent for parent in allowance.named if not reach_of(parent))
    (lesson,) = openings(table.survey, Allowance(allowance.column, named), (Lag(allowance.column),))
    return lesson


def _lessons(table: Ordered, allowance: Allowance, form: Form | None) -> list[Lesson]:
    if form is not None:
        parents = parents_of(form)
        return openings(table.survey, Allowance(allowance.column, parents), parents)
    if allowance.column in table.constants:
        return [_first_rows(table, allowance)]
    return lessons(table.survey, allowance)


@dataclass(frozen=True, eq=False)
class Training:
    """Fitted laws, with all that is needed to fit them again.

    Attributes:
        allowances: One for each column, parents first.
        stated: The nodes that are kept as they are, in every row that has their parents.
        remembered: The allowances that the process keeps.
    """

    table: Ordered
    allowances: tuple[Allowance, ...]
    stated: Mapping[Hashable, Form]
    marks: Sample
    laws: tuple[Taught, ...]
    remembered: tuple[Allowance, ...]

    @classmethod
    def run(
        cls,
        table: Ordered,
        allowances: Sequence[Allowance],
        stated: Mapping[Hashable, Form],
        options: Mapping[Hashable, KCEF | None],
        rng: np.random.Generator,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Training":
        sheet = table.sheet
        found: list[Lesson] = []
        with progress_bar("Choosing lags", len(allowances), progress) as bar:
            for allowance in allowances:
                found += single_threaded(_lessons, table, allowance, stated.get(allowance.column))
                bar.update()
        shared, *own = streams(rng, len(found) + 1)
        units = units_of(sheet, table.roles.groups not in sheet.schema.names)
        marks = sample_of(sheet, table.weight, units, shared)
        tasks = [
            (lesson, options.get(lesson.recipe.column), stream)
            for lesson, stream in zip(found, own, strict=True)
        ]
        teach = partial(Taught.of, sheet, marks)
        laws = list(parallel_map(teach, tasks, n_jobs=n_jobs, label="Fitting", progress=progress))
        for law in laws:
            assert law.tuned is not None
            law.tuned.announce()
        constants = (name for name in table.constants if name not in stated)
        laws += [Taught.constant(sheet, name, table.span(name)) for name in constants]
        fitted = tuple(own for own in allowances if own.column not in stated)
        return cls(table, tuple(allowances), stated, marks, tuple(laws), fitted)

    def _factors(self, depth: int) -> list[Factor]:
        """Each column's law at this depth, parents first."""
        ready = sorted(self.laws, key=lambda law: law.lesson.depth)
        latest = {law.factor.name: law.factor for law in ready if law.lesson.depth <= depth}
        return [latest[own.column] for own in self.allowances if own.column in latest]

    @property
    def process(self) -> Process:
        table, schema = self.table, self.table.sheet.schema
        spans = spans_of(self.laws) | {name: table.span(name) for name in schema.names}
        depths = tuple(sorted({0, *(law.lesson.depth for law in self.laws)}))
        stages = tuple(network_of_row(schema, self._factors(depth), spans) for depth in depths)
        order = (table.timeline, cast(Hashable, table.roles.groups))
        process = Process(schema, table.ranges, *order, depths, stages, self.remembered)
        return process.replaced(self.stated) if self.stated else process

    def replicate(self, rng: np.random.Generator) -> Process:
        """As fitted under a random weight for each group, or for each block of time."""
        salt = int(rng.integers(2**63))
        survey = self.table.survey
        weight = reweighted(salt, None, False, self.marks).weight[survey.rows]
        read = dict.fromkeys(trend for law in self.laws for trend in law.lesson.recipe.trends)
        trends = {trend: refit_trend(survey.sheet, weight, trend) for trend in read}
        laws = (law.resampled(self.table.sheet, self.marks, trends, salt, rng) for law in self.laws)
        return replace(self, laws=tuple(laws)).process


def in_order(allowances: Sequence[Allowance], stated: Mapping[Hashable, Form]) -> list[Allowance]:
    """With each stated node's own parents in place of any others, and parents first."""
    by_name = {own.column: own for own in allowances}
    by_name |= {name: Allowance(name, parents_of(form)) for name, form in stated.items()}
    shapes = {
        name: ((name,), tuple(parent for parent in own.named if not is_feature(parent)))
        for name, own in by_name.items()
    }
    order = nx.lexicographical_topological_sort(graph_of(shapes), key=list(by_name).index)
    return [by_name[name] for name in order]

"""Inferring a schema from a table and the kinds that the user declares."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, GraphError, warn
from kcef_graph._common.types import Array
from kcef_graph._data import cells, date_numbers, ranges, screening, vocabulary
from kcef_graph._data.censored import censored_kind, seen_span, shows_bound
from kcef_graph._data.clock import read_clock
from kcef_graph._data.dtypes import dtype_name, storage
from kcef_graph._data.identifiers import find_identifiers
from kcef_graph._data.kinds import Categorical, Continuous, Declared, Integer, Time
from kcef_graph._data.limits import MAX_COLUMNS, MAX_MAGNITUDE, MIN_ROWS
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import LOWER, UPPER, Observation, exact_codes, is_range
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.support import missing_codes, numeric_kind

_LONGEST_PADDED_AMOUNT = 4
"""Digits with leading zeros that seldom repeat are amounts up to this width, as 0830 is."""


class _UnusableError(Exception):
    """A column is not a variable. The message says what it is instead."""


def infer_schema(
    frame: pd.DataFrame,
    names: Sequence[Hashable] | None = None,
    declared: Mapping[Any, Declared] | None = None,
    roles: Roles | None = None,
) -> Schema:
    """Describe the named columns in the frame's order, or every usable one if `names` is None.

    A column that has one of the `roles` is none of them.

    Raises:
        GraphError: A name is not a column.
        DataError: The table, a named column or a declared kind cannot be used.
    """
    whole = frame
    observations = roles.observations(frame.columns) if roles else {}
    if reserved := roles.named(frame.columns) if roles else []:
        frame = frame.loc[:, [name not in reserved for name in frame.columns]]
    chosen = _choose(frame, names)
    _check_size(len(frame), len(chosen))
    kinds = _declared_kinds(frame, declared)
    observed = set(locate(observations, frame.columns).values())
    identifiers = find_identifiers(frame, {*kinds, *observed}) if names is None else []
    columns = []
    unusable = []
    for position, name in sorted(chosen.items()):
        series = frame.iloc[:, position]
        kind = kinds.get(position)
        is_needed = names is not None or position in observed
        try:
            if position in identifiers:
                raise _UnusableError(screening.IDENTIFIER)
            if kind is None and is_needed and screening.holds_times(series):
                kind = Time()
            if position in observed or holds_ranges(name, series, kind):
                observation = observations.get(frame.columns[position], Observation())
                column = _observed(name, series, kind, observation, whole)
            else:
                column = _column(name, series, kind, named=is_needed)
            is_lenient = position not in kinds or isinstance(kind, Time)
            columns.append(replace(column, declared=position in kinds, lenient=is_lenient))
        except _UnusableError as reason:
            if is_needed or position in kinds:
                raise DataError(_refusal(name, str(reason), position in kinds)) from None
            unusable.append(f"{name!r} ({reason})")
    _report_unusable(unusable, len(columns))
    _report_codes(frame, {k: name for k, name in chosen.items() if k not in kinds}, columns)
    return Schema(tuple(columns))


def unusable_reason(name: Hashable, series: pd.Series) -> str:
    """What a column holds, if that alone keeps it out of a keyword graph."""
    with suppress(DataError):  # which a fit raises if it needs the column
        try:
            if not holds_ranges(name, series, None):
                _column(name, series, None)
        except _UnusableError as reason:
            return str(reason)
    return ""


def _choose(frame: pd.DataFrame, names: Sequence[Hashable] | None) -> dict[int, Hashable]:
    if names is None:
        return dict(enumerate(frame.columns))
    positions = locate(names, frame.columns)
    for name in names:
        if name not in positions:
            raise GraphError(
                f"The graph needs a column {name!r}, which the table lacks. "
                + suggest(name, frame.columns)
            )
    return {position: name for name, position in positions.items()}


def _check_size(rows: int, columns: int) -> None:
    if columns == 0:
        raise DataError("The table has no columns. Pass at least one.")
    if rows < MIN_ROWS:
        raise DataError(f"Too few rows: the table has {rows}, and a fit needs at least {MIN_ROWS}.")
    if columns > MAX_COLUMNS:
        raise DataError(
            f"The model would have {columns:,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Select columns, or transpose the table if its rows are the variables."
        )


def _declared_kinds(
    frame: pd.DataFrame, declared: Mapping[Any, Declared] | None
) -> dict[int, Declared]:
    if declared is None:
        return {}
    if not isinstance(declared, Mapping):
        raise DataError("columns= must map names to kinds, as in {'age': Integer(lower=0)}.")
    positions = locate(declared, frame.columns)
    for name, kind in declared.items():
        if name not in positions:
            raise DataError(
                f"columns= declares {name!r}, which the table lacks. {suggest(name, frame.columns)}"
            )
        if not isinstance(kind, Declared):
            raise DataError(
                f"Column {name!r} is declared as {kind!r}. "
                "Use Continuous(), Integer(), Categorical() or Time(), with the parentheses."
            )
    return {positions[name]: kind for name, kind in declared.items()}


def _refusal(name: Hashable, reason: str, declared: bool) -> str:
    remedy = "Leave it out of the graph, or convert it to numbers or a few labels"
    if not declared:
        remedy += ", or declare its kind in columns= to keep it as it is"
    return f"Column {name!r} cannot be modelled: it holds {reason}. {remedy}."


def _report_unusable(unusable: list[str], kept: int) -> None:
    found = "; ".join(unusable)
    remedy = "To keep a column, convert it to numbers or declare its kind in columns=."
    if any(screening.DATES in text for text in unusable):
        remedy += " Dates are kept by the kind kg.Time()."
    if not kept:
        raise DataError(f"No column can be modelled: {found}. {remedy}")
    if unusable:
        warn(f"Left out of the model: {found}. {remedy}", DataWarning)


def _report_codes(frame: pd.DataFrame, chosen: dict[int, Hashable], columns: list[Column]) -> None:
    positions, found = {name: position for position, name in chosen.items()}, {}
    for column in columns:
        worded = any(isinstance(level, str | bool | tuple) for level in column.levels)
        if column.name in positions and not (worded or column.clock):
            series = frame.iloc[:, positions[column.name]]
            values = exact_codes(Column(column.name, Continuous(), "float64").notes(series))
            if codes := missing_codes(values[~np.isnan(values)]).tolist():
                found[column.name] = [int(code) if code % 1 == 0 else code for code in codes]
    if found:
        warn(
            "Some values stand far from the rest of their column, and look like codes. They are "
            f"modelled as real values. If they mean missing, pass na_values={found!r}.",
            DataWarning,
        )


def holds_ranges(name: Hashable, series: pd.Series, kind: Declared | None) -> bool:
    """Whether some cells are ranges of a number. Where the kind is declared, bands are too."""
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    if isinstance(kind, Categorical) or (is_category and kind is None):
        return False
    if series.dtype.kind not in "OU":
        return False
    labels, counts = _tally(name, series)
    if all(ranges.span_of(label) is None for label in labels):
        return False
    return kind is not None or screening.is_numeric_text(labels, counts)


def _limits_of(name: Hashable, series: pd.Series) -> pd.Series:
    """The cells that are values, and the ends of those that are ranges."""
    places, spans = ranges.find_spans(series, name)
    if not spans:
        return series
    ends = [end for span in spans for end in span[:2] if end is not None]
    return pd.Series([*series[places < 0], *ends], dtype=object).infer_objects()


def _observed(
    name: Hashable,
    series: pd.Series,
    kind: Declared | None,
    observation: Observation,
    frame: pd.DataFrame,
) -> Column:
    """A column with ranges among its cells, or that other columns of the frame go with."""
    if isinstance(kind, Categorical):
        raise DataError(
            f"Column {name!r} is declared Categorical(), but events=, entry= and exposure= are "
            "for numbers. Drop one of the two."
        )
    limits = _limits_of(name, series)
    if limits.isna().all():
        raise _UnusableError(screening.EMPTY)
    if isinstance(kind, Time) or (kind is None and screening.holds_times(limits)):
        column = _column(name, limits, Time())
        column = replace(column, kind=Integer(lower=0) if column.bounds[0] == 0 else Integer())
    else:
        _reject(screening.time_reason(series))
        if kind is None and observation.exposure is not None:
            kind = Integer(lower=0)
        if kind is None:
            free = Column(name, Continuous(), "float64", observation=observation)
            kind = censored_kind(free.read(series, frame))
        # This reports any word by its own row.
        Column(name, Continuous(), "float64").notes(series)
        column = _numeric(name, _as_numbers(name, limits), kind)
    column = replace(column, observation=observation)
    if observation.exposure is not None:
        _check_counts(column, series)
    notes = column.read(series, frame, strict=True)
    if not is_range(notes).any():
        return column
    _check_spread(column, series, notes)
    span = seen_span(notes, isinstance(column.kind, Integer))
    observation = replace(observation, has_ranges=True, seen_from=span[0], seen_to=span[1])
    if shows_bound(notes, column.bounds[0]):
        observation = replace(observation, shows_bound=True)
    return replace(column, observation=observation)


def _check_counts(column: Column, series: pd.Series) -> None:
    found = f"Column {column.name!r} has an exposure, and so must hold counts"
    if column.kind != Integer(lower=0) and column.kind != Integer():
        raise DataError(f"{found}, but is {column.kind}. Leave its kind undeclared.")
    values = exact_codes(Column(column.name, Continuous(), "float64").notes(series))
    if (rows := (values < 0) | (np.floor(values) < values)).any():
        raise DataError(
            f"{found}, but has {cells.first(series, rows)}. Correct it; or for an amount, divide "
            "it by its exposure and give that with weights=."
        )


def _check_spread(column: Column, series: pd.Series, notes: Array) -> None:
    """Ranges that all hold one value are likeliest under a law that has no other."""
    if notes[:, LOWER].max() > notes[:, UPPER].min() or (notes[:, LOWER] == notes[:, UPPER]).any():
        return
    remedy = "Leave it out, or declare it Categorical() to keep its cells as labels."
    if column.observation.events is not None:
        remedy = f"Check which code of {column.observation.events!r} means an event."
    raise DataError(
        f"Column {column.name!r} has no exact value, and its ranges all overlap, starting with "
        f"{cells.first(series, is_range(notes))}. No distribution follows from that. {remedy}"
    )


def _column(
    name: Hashable, series: pd.Series, kind: Declared | None, named: bool = False
) -> Column:
    if series.isna().all():
        raise _UnusableError(screening.EMPTY)
    if kind is None:
        return _inferred(name, series, named)
    if isinstance(kind, Categorical):
        return _categorical(name, series)
    if isinstance(kind, Time):
        clock, steps = read_clock(series, name)
        plain = isinstance(series.dtype, pd.CategoricalDtype)
        return Column(name, steps, "object" if plain else dtype_name(series.dtype), clock=clock)
    _reject(screening.time_reason(series))
    column = _numeric(name, _as_numbers(name, series), kind)
    column.encode(series, strict=True)
    return column


def _inferred(name: Hashable, series: pd.Series, named: bool) -> Column:
    _reject(screening.time_reason(series))
    if series.dtype.kind == "c":
        raise _UnusableError("complex numbers")
    if series.dtype.kind == "b":
        return _categorical(name, series)
    if isinstance(series.dtype, pd.CategoricalDtype):
        _reject(None if named else screening.category_reason(*_tally(name, series)))
        return _categorical(name, series)
    if not cells.has_numbers(series):
        labels, counts = _tally(name, series)
        if not screening.is_numeric_text(labels, counts):
            _reject(screening.label_reason(labels, counts))
            screening.warn_of_respellings(name, labels)
            return _categorical(name, series)
    values = cells.numbers(series, name)
    known = values[~np.isnan(values)]
    if len(known) == series.count() and date_numbers.look_like_dates(known):
        return _column(name, series, Time())
    if codes := _digit_codes(name, series.mask(np.isnan(values)), named):
        return codes
    series = _as_numbers(name, series)
    _reject(screening.number_reason(name, values))
    stored = storage(dtype_name(series.dtype))
    digits = np.finfo(stored if stored.kind == "f" else np.float64).nmant + 1
    kind = numeric_kind(known, exact_below=2.0**digits)
    if not isinstance(kind, Categorical):
        return _numeric(name, series, kind)
    column = _categorical(name, series)
    knots = tuple(np.unique(known).tolist())
    spaced = len(knots) > 2 and knots == column.levels and max(map(abs, knots)) <= MAX_MAGNITUDE
    return replace(column, knots=knots) if spaced else column


def _digit_codes(name: Hashable, series: pd.Series, named: bool) -> Column | None:
    """The column as labels, if its digits are codes such as 02134 and no amounts."""
    is_postcode = vocabulary.ends_in(name, vocabulary.POSTCODES)
    if cells.has_numbers(series) and not is_postcode:
        return None
    labels, counts = _tally(name, series)
    numbers = np.array([cells.number(label) for label in labels], dtype=float)
    is_postcode &= bool(len(labels)) and bool(((numbers % 1 == 0) & (numbers >= 100)).all())
    if not (is_postcode or cells.are_digit_codes(labels)):
        return None
    reason = screening.label_reason(labels, counts)
    if reason is None:
        return _categorical(name, series)
    if not named and (is_postcode or max(map(len, labels)) > _LONGEST_PADDED_AMOUNT):
        raise _UnusableError(reason)
    return None


def _reject(reason: str | None) -> None:
    if reason is not None:
        raise _UnusableError(reason)


def _tally(name: Hashable, series: pd.Series) -> tuple[list[Any], Array]:
    try:
        rows, labels = cells.distinct(series, name)
    except DataError:
        raise _UnusableError("lists or other containers") from None
    return labels, np.bincount(rows[rows >= 0])


def _as_numbers(name: Hashable, series: pd.Series) -> pd.Series:
    if series.dtype.kind in "iuf":
        return series
    values = cells.numbers(series, name)
    if np.isnan(values).all():
        raise _UnusableError(screening.EMPTY)
    whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return pd.Series(values.astype(np.int64) if whole else values, index=series.index)


def _numeric(name: Hashable, series: pd.Series, kind: Continuous | Integer) -> Column:
    if (largest := float(series.astype(float).abs().max())) > MAX_MAGNITUDE:
        raise DataError(
            f"Column {name!r} reaches {largest:.3g}, over the limit of {MAX_MAGNITUDE:g}. "
            "Rescale it, or blank that value if it stands for a missing one."
        )
    needs_fractions = isinstance(kind, Continuous) and series.dtype.kind != "f"
    return Column(name, kind, "float64" if needs_fractions else dtype_name(series.dtype))


def label_column(name: Hashable, labels: pd.Series) -> Column:
    """The categorical column whose levels are these labels."""
    try:
        return _categorical(name, labels)
    except _UnusableError as reason:
        raise DataError(f"Node {name!r} gives {reason}. Give numbers, or a few labels.") from None


def _categorical(name: Hashable, series: pd.Series) -> Column:
    labels, _ = _tally(name, series)
    _reject(screening.level_count_reason(len(labels)))
    seen = {cells.plain(label) for label in labels}
    column = Column(name, Categorical(), dtype_name(series.dtype), tuple(sorted(seen, key=_order)))
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return column
    index = series.dtype.categories
    categories = tuple(map(cells.plain, index))
    intervals = index.to_tuples() if isinstance(index, pd.IntervalIndex) else ()
    return replace(
        column,
        levels=tuple(category for category in categories if category in seen),
        ordered=bool(series.dtype.ordered),
        categories=categories,
        category_dtype=dtype_name(index.dtype),
        intervals=tuple((cells.plain(left), cells.plain(right)) for left, right in intervals),
    )


def _order(level: Any) -> tuple[bool, Any]:
    """Sort numbers before text, so that levels never depend on the order of the rows."""
    return (False, level) if isinstance(level, int | float) else (True, (str(level), repr(level)))

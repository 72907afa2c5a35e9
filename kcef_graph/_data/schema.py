"""Columns and schemas, which translate between a table and a float64 matrix."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data import cells, dtypes
from kcef_graph._data.clock import Clock
from kcef_graph._data.frames import as_frame, as_series, from_columns
from kcef_graph._data.kinds import Categorical, Continuous, Declared, Integer, Kind, Time
from kcef_graph._data.names import listing, locate, suggest
from kcef_graph._data.observation import (
    ENTRY,
    EXPOSURE,
    LOWER,
    UPPER,
    Observation,
    exact_codes,
    is_range,
    plain_notes,
)
from kcef_graph._data.ranges import Span, find_spans, span_of

UNSEEN = -1.0
_DISALLOWED = "Correct the value, or fit a model that allows it."
_IMPOSSIBLE = "The model gives such a value probability zero."
_UNLIKELY = "No training row had such a value, so the model finds it very unlikely."
_BETWEEN = (
    "The model has no law for other numbers. Set the value with do=, or declare the "
    "column's kind in columns=."
)


def along(x: Array, knots: Array, values: Array) -> Array:
    """The broken line through some points, which goes straight on beyond the outer two."""
    if len(knots) < 2:
        return np.where(x == knots[0], values[0], np.nan)
    inner = np.clip(x, knots[0], knots[-1])
    slopes = np.diff(values)[[0, -1]] / np.diff(knots)[[0, -1]]
    return np.asarray(np.interp(inner, knots, values) + (x - inner) * np.where(x < inner, *slopes))


@dataclass(frozen=True)
class Column:
    """One column's kind, and what is needed to give its values back as they came.

    Attributes:
        levels: The labels seen in training. A label's code is its index here, and a
            number between two `knots` has a code between theirs.
        categories: All categories of a pandas category column, used or not.
        category_dtype: The dtype of those categories.
        intervals: Their (left, right) ends, if they are intervals as from `pandas.cut`.
        declared: Whether the user chose the kind, so that a refit must keep it.
        missing: The codes that mean a missing cell.
        knots: The levels as rising numbers, if their order and distance count, so that a child
            interpolates between them. None if the file that held the column could not say.
        clock: For a column of times, what its whole numbers count.
        lenient: Whether the kind was only inferred, so that other values are possible too.
        observation: Whether the cells were censored, and the columns that go with this one.
    """

    name: Hashable
    kind: Kind
    dtype: str
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    categories: tuple[Any, ...] = ()
    category_dtype: str = "object"
    intervals: tuple[tuple[Any, Any], ...] = ()
    declared: bool = field(default=False, compare=False)
    missing: tuple[Any, ...] = field(default=(), compare=False)
    knots: tuple[float, ...] | None = field(default=(), compare=False)
    clock: Clock | None = None
    lenient: bool = field(default=False, compare=False)
    observation: Observation = field(default=Observation(), compare=False)

    def __post_init__(self) -> None:
        # Files of formats 1 and 2 have none.
        object.__setattr__(self, "observation", self.observation or Observation())

    @property
    def is_spaced(self) -> bool:
        """Whether the column has levels, and they are numbers whose distances count."""
        return bool(self.levels and self.knots)

    def as_number(self) -> "Column":
        """A spaced column as one that takes any number, which is then its own code."""
        return replace(self, kind=Continuous(), levels=()) if self.is_spaced else self

    def numbers(self, codes: Array) -> Array:
        """The numbers that the codes of a numeric or a spaced column stand for."""
        if not self.is_spaced:
            return codes
        knots = np.array(self.knots)
        numbers = along(codes, np.arange(len(knots)), knots)
        # Rounding undoes the error of the way there, so that 7.3 comes back as 7.3.
        digits = 12 - int(np.log10(np.abs(knots).max()))
        return np.where(self.excludes(codes), numbers.round(digits), numbers)

    def codes_of(self, numbers: Array) -> Array:
        """The inverse of `numbers`."""
        if not self.is_spaced:
            return numbers
        return along(numbers, np.array(self.knots), np.arange(len(self.levels)))

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest code, which may be infinite."""
        if isinstance(kind := self.kind, Categorical):
            return 0.0, len(self.levels) - 1.0
        lower = -np.inf if kind.lower is None else kind.lower
        return float(lower), float(np.inf if kind.upper is None else kind.upper)

    def describe(self) -> str:
        """Name the column's type in one word."""
        if isinstance(self.kind, Categorical) and len(self.levels) == 1:
            return "constant"
        return "time" if self.clock else type(self.kind).__name__.lower()

    def declaration(self, bounded: bool) -> Declared:
        """What `columns=` must say for another table's column to be of this kind."""
        return Time() if self.clock else self.kind if bounded else type(self.kind)()

    def shares_codes(self, other: "Column") -> bool:
        return (self.levels, self.clock) == (other.levels, other.clock)

    def show(self, code: float) -> str:
        """A number or a time, for a message."""
        if not self.clock:
            return f"{self.numbers(np.array(code)):.4g}"
        time = self.decode(code)[0]
        return str(time.date() if isinstance(time, pd.Timestamp) and self.clock.daily else time)

    @property
    def plain_range(self) -> tuple[float, float, bool]:
        """The range of numbers that are their own codes, if any, and whether they must be whole."""
        kind, largest, probe = self.kind, float(np.finfo(float).max), np.zeros(0)
        if (
            isinstance(kind, Categorical)
            or self.clock
            or self.missing
            or self.observation.columns
            or self._as_stored(probe) is not probe
        ):
            return largest, -largest, False
        lower = -largest if kind.lower is None else max(kind.lower, -largest)
        upper = largest if kind.upper is None else min(kind.upper, largest)
        return lower, upper, isinstance(kind, Integer)

    def _codes_and_faults(self, values: Any) -> tuple[pd.Series, Array, list[tuple[Array, str]]]:
        is_level = isinstance(values, tuple) and values in self.levels
        series = cells.blanked(as_series([values] if is_level else values, self.name), self.missing)
        if isinstance(self.kind, Categorical):
            codes = self.level_codes(series)
            unseen = codes == UNSEEN
            if self.is_spaced and unseen.any():
                codes[unseen] = self.codes_of(cells.numbers(series[unseen], self.name))
            return series, codes, [(unseen, f"takes the levels {listing(self.levels)}")]
        if self.clock:
            codes = self.clock.encode(series, self.name)
            steps = f"has steps of {self.clock.resolution} from {self.show(0)}"
            return series, codes, [(rows, steps) for rows, _ in _numeric_faults(codes, self.kind)]
        codes = self.snap(cells.numbers(series, self.name))
        return series, codes, _numeric_faults(codes, self.kind)

    def encode(self, values: Any, *, strict: bool = False) -> Array:
        """Turn a scalar or sequence into a new (n,) float64 array, with NaN for missing cells.

        A label becomes its level's index, or -1 if it is unseen. A value that the column does not
        take passes through with a `DataWarning`. If `strict`, it raises `DataError` instead, unless
        it is a number that only breaks what was inferred.
        """
        series, codes, faults = self._codes_and_faults(values)
        for rows, rule in faults:
            if not rows.any():
                continue
            found = f"Column {self.name!r} {rule}, but has {cells.first(series, rows)}."
            if strict and (self.levels or not self.lenient):
                raise DataError(f"{found} {_BETWEEN if self.is_spaced else _DISALLOWED}")
            warn(f"{found} {_UNLIKELY if self.lenient else _IMPOSSIBLE}", DataWarning)
        return codes

    def _end_codes(self, ends: list[Any], missing: float) -> Array:
        series = pd.Series(ends, dtype=object)
        if self.clock:
            codes = self.clock.encode(series, self.name)
        else:
            codes = self.snap(cells.numbers(series, self.name))
        return np.where(np.isnan(codes), missing, codes)

    def _above(self, codes: Array) -> Array:
        """The least code that is greater than each."""
        is_whole = isinstance(self.kind, Integer)
        return np.asarray(np.floor(codes) + 1 if is_whole else np.nextafter(codes, np.inf))

    def _closed_ends(self, spans: list[Span]) -> Array:
        """Of shape (spans, 2). Equal ends are a value, whichever of them the cell excludes."""
        given_lower, given_upper, excludes_lower, excludes_upper = zip(*spans, strict=True)
        lower = self._end_codes(list(given_lower), -np.inf)
        upper = self._end_codes(list(given_upper), np.inf)
        is_wide = lower < upper
        lower = np.where(excludes_lower & is_wide & (lower > -np.inf), self._above(lower), lower)
        upper = np.where(excludes_upper & is_wide & (upper < np.inf), -self._above(-upper), upper)
        if self.observation.shows_bound:
            least = self._above(np.array(self.bounds[0]))
            lower = np.where((lower == -np.inf) & (upper >= least) & (upper < np.inf), least, lower)
        if isinstance(self.kind, Integer):
            return np.column_stack([np.ceil(lower), np.floor(upper)])
        return np.column_stack([lower, upper])

    def notes(self, values: Any, *, strict: bool = False) -> Array:
        """`encode` for cells that may be ranges, as a row of `observation`'s notes for each."""
        series = as_series(values, self.name)
        if self.levels:
            return plain_notes(self.encode(series, strict=strict))
        series = cells.blanked(series, self.missing)
        places, spans = find_spans(series, self.name)
        if not spans:
            return plain_notes(self.encode(series, strict=strict))
        is_span = places >= 0
        notes = plain_notes(self.encode(series.astype(object).mask(is_span), strict=strict))
        notes[is_span, :ENTRY] = self._closed_ends(spans)[places[is_span]]
        if (is_empty := notes[:, LOWER] > notes[:, UPPER]).any():
            raise DataError(
                f"Column {self.name!r} has the range {cells.first(series, is_empty)}, which holds "
                "none of its values. Put the lower end first, or widen the range."
            )
        return notes

    def _check_ranges(self, series: pd.Series, notes: Array, strict: bool) -> None:
        least, most = self.bounds
        if (
            is_out := is_range(notes) & ((notes[:, UPPER] < least) | (notes[:, LOWER] > most))
        ).any():
            found = f"Column {self.name!r} lies from {least:g} to {most:g}, but is known to be "
            found += f"outside that at {cells.first(series, is_out)}."
            if strict:
                raise DataError(f"{found} {_DISALLOWED}")
            warn(f"{found} {_IMPOSSIBLE}", DataWarning)

    def _entries(self, frame: pd.DataFrame, notes: Array) -> Array:
        """An entry at the column's lower bound is no delay."""
        series = self.observation.cells_of("entry", self.name, frame)
        entries = self.entry_column().encode(series)
        reached = np.where(np.isinf(notes[:, UPPER]), notes[:, LOWER], notes[:, UPPER])
        faults = (
            (np.isnan(entries) & (reached > -np.inf), "is needed for each time"),
            ((entries > reached) & (reached > -np.inf), f"may not come after {self.name!r}"),
        )
        for rows, rule in faults:
            if rows.any():
                raise DataError(
                    f"The entry ({self.observation.entry!r}) {rule}, but has "
                    f"{cells.first(series, rows)}. Correct it, or drop the row."
                )
        return np.where(entries > self.bounds[0], entries, -np.inf)

    def entry_column(self) -> "Column":
        """The column of the entries, which has this one's codes."""
        dtype = self.dtype if self.clock else "float64"
        name = self.observation.entry
        return Column(name, Continuous(), dtype, clock=self.clock, missing=self.missing)

    def read(self, series: pd.Series, frame: pd.DataFrame, *, strict: bool = False) -> Array:
        """`notes`, with what the frame's other columns say of these cells."""
        notes = self.notes(series, strict=strict)
        observation = self.observation
        if observation.entry is not None:
            notes[:, ENTRY] = self._entries(frame, notes)
        if observation.events is not None:
            rows = observation.censored(self.name, frame, np.isfinite(notes[:, LOWER]))
            is_value = notes[:, LOWER] == notes[:, UPPER]
            notes[rows & is_value, LOWER] = self._above(notes[rows & is_value, LOWER])
            notes[rows, UPPER] = np.inf
        if observation.exposure is not None:
            notes[:, EXPOSURE] = observation.exposures(self.name, frame, notes[:, LOWER])
        self._check_ranges(series, notes, strict)
        return notes

    def encode_setting(self, values: Any) -> Array:
        """The codes of values imposed on the column. Any number will do, but no new label."""
        if self.levels and not self.is_spaced:
            return self.encode(values, strict=True)
        if span_of(values) is not None:
            raise DataError(
                f"Column {self.name!r} cannot be set to the range {values!r}. Give one value, or "
                "condition on the range with given=."
            )
        return self._codes_and_faults(values)[1]

    def decode(self, codes: Any) -> pd.Series:
        """Turn codes back into values of the column's dtype, widened if it cannot hold them."""
        codes = np.atleast_1d(np.asarray(codes, dtype=np.float64))
        if self.is_spaced and self.excludes(codes).any():
            series = dtypes.cast_numbers(self.numbers(codes), self.dtype)
        elif isinstance(self.kind, Categorical):
            series = self._labels(np.nan_to_num(codes, nan=-1).astype(np.intp))
        elif self.clock:
            series = self.clock.decode(codes, self.dtype)
        else:
            series = dtypes.cast_numbers(codes, self.dtype)
        series.name = self.name
        return series

    def parse(self, text: str) -> Any:
        """Read command-line text as one of the column's levels, or as a number."""
        is_between = self.is_spaced and self.level_codes(pd.Series([text]))[0] == UNSEEN
        if isinstance(self.kind, Categorical) and not is_between:
            code = self.encode(text, strict=True)[0]
            if np.isnan(code):
                raise DataError(f"Column {self.name!r} needs one of {listing(self.levels)}.")
            return self.levels[int(code)]
        if self.clock:
            return text
        value = cells.number(text)
        if value is None or not np.isfinite(value):
            raise DataError(f"Column {self.name!r} needs a finite number, not {text!r}.")
        return int(value) if isinstance(self.kind, Integer) and value.is_integer() else value

    def excludes(self, codes: Array) -> Array:
        """Whether each code stands for a value that the column cannot take."""
        if isinstance(self.kind, Categorical):
            return np.asarray((codes < 0) | (codes >= len(self.levels)) | (np.floor(codes) < codes))
        faults = [rows for rows, _ in _numeric_faults(codes, self.kind)]
        return np.asarray(np.any([np.isinf(codes), *faults], axis=0))

    def level_codes(self, series: pd.Series) -> Array:
        """As `encode` for labels, but silent about unseen ones."""
        rows, values = cells.distinct(series, self.name)
        exact = {level: code for code, level in enumerate(self.levels)}
        spelled = {self._spelling(level): code for level, code in exact.items()}
        numeric = not any(isinstance(level, str) for level in self.levels)
        numeric = numeric or cells.are_digit_codes(self.levels)

        def code(value: Hashable) -> float:
            if value in exact:
                return exact[value]
            blank = numeric and str(value).strip().casefold() in cells.MISSING_NUMBER
            return spelled.get(self._spelling(value), np.nan if blank else UNSEEN)

        table = np.array([*(code(cells.plain(value)) for value in values), np.nan])
        codes: Array = table[rows]
        return codes

    def _spelling(self, value: Hashable) -> Hashable:
        key = cells.spelling(value)
        return float(self._as_stored(key)) if isinstance(key, float) else key

    def _as_stored(self, values: Any) -> Any:
        dtype = self.category_dtype if self.dtype == "category" else self.dtype
        dtype = dtype.lower().replace("float[pyarrow]", "float32")
        if dtype not in ("float16", "float32"):
            return values
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)

    def snap(self, values: Array) -> Array:
        """In float32, 0.1 is another number, which must count as the level, atom or bound 0.1."""
        stored, kind = self._as_stored(values), self.kind
        if stored is not values:
            marks = (kind.lower, kind.upper, *kind.atoms) if isinstance(kind, Continuous) else ()
            for point in (*marks, *(self.knots or self.levels)):
                if point is not None:
                    values[stored == self._as_stored(point)] = point
        return values

    def _labels(self, positions: Array) -> pd.Series:
        if self.dtype != "category":
            return dtypes.take_labels(self.levels, positions, self.dtype)
        labels = self.categories or self.levels
        if self.intervals:
            categories = pd.IntervalIndex.from_tuples(self.intervals, dtype=self.category_dtype)
        else:
            categories = pd.Index(labels, dtype=object, tupleize_cols=False)
            categories = categories.astype(self.category_dtype)
        codes = np.array([*map(labels.index, self.levels), -1])[positions]
        return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=self.ordered))


def _numeric_faults(values: Array, kind: Continuous | Integer) -> list[tuple[Array, str]]:
    faults = []
    if kind.lower is not None:
        faults.append((values < kind.lower, f"has the lower bound {kind.lower}"))
    if kind.upper is not None:
        faults.append((values > kind.upper, f"has the upper bound {kind.upper}"))
    if isinstance(kind, Integer):
        faults.append((np.floor(values) < values, "takes whole numbers"))
    return faults


@dataclass(frozen=True)
class Schema:
    """The columns of a model, in the table's order."""

    columns: tuple[Column, ...]

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The columns' names."""
        return tuple(column.name for column in self.columns)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: Hashable) -> Column:
        return self.columns[self.index(name)]

    def index(self, name: Hashable) -> int:
        """Give a column's position, or raise `DataError` with the closest names."""
        position = locate([name], self.names).get(name)
        if position is None:
            raise DataError(f"The model has no column {name!r}. {suggest(name, self.names)}")
        return position

    @cached_property
    def noted(self) -> list[int]:
        """The positions of the columns whose training cells need notes beside their codes."""
        return [k for k, column in enumerate(self.columns) if not column.observation.is_plain]

    def observed_as(self, observations: Mapping[Hashable, Observation]) -> "Schema":
        """With these columns' observations replaced."""
        return Schema(
            tuple(
                replace(c, observation=observations[c.name]) if c.name in observations else c
                for c in self.columns
            )
        )

    def encode(self, frame: Any, *, strict: bool = False) -> Array:
        """`read` where values are needed, and no other column is. A range is refused."""
        frame = as_frame(frame)
        schema = self
        if self.noted:
            schema = self.observed_as({c.name: c.observation.within(frame) for c in self.columns})
        matrix, notes = schema.read(frame, strict=strict)
        for position, own in notes.items():
            if (rows := is_range(own)).any():
                name = self.names[position]
                series = frame.iloc[:, locate([name], frame.columns)[name]]
                raise DataError(
                    f"Column {name!r} is only known to lie in a range at "
                    f"{cells.first(series, rows)}, and a value is needed here. Draw one with "
                    "model.impute. Dropping such rows would bias the others."
                )
        return matrix

    def read(self, frame: Any, *, strict: bool = False) -> tuple[Array, dict[int, Array]]:
        """Turn a table into an (n, k) matrix, matching columns by name and ignoring others.

        A range is NaN there. The notes are those of each column that is more than its codes.
        """
        frame = as_frame(frame)
        positions = locate(self.names, frame.columns)
        absent = [name for name in self.names if name not in positions]
        if absent:
            raise DataError(
                f"The table lacks {listing(absent)}, which the model needs; add or rename "
                f"{'it' if len(absent) == 1 else 'them'}. {suggest(absent[0], frame.columns)}"
            )
        matrix, done = self._plain_numbers(frame, [positions[name] for name in self.names])
        notes = {}
        for target in np.flatnonzero(~done).tolist():
            column = self.columns[target]
            series = frame.iloc[:, positions[column.name]]
            if column.levels and not column.observation.columns:
                matrix[:, target] = column.encode(series, strict=strict)
                continue
            own = column.read(series, frame, strict=strict)
            matrix[:, target] = exact_codes(own)
            if column.observation.columns or is_range(own).any():
                notes[target] = own
        return matrix, notes

    @cached_property
    def _limits(self) -> Array:
        """Rows: the least and greatest value that needs no remark, and whether it must be whole."""
        return np.array([column.plain_range for column in self.columns]).reshape(-1, 3).T

    def _plain_numbers(self, frame: pd.DataFrame, positions: list[int]) -> tuple[Array, Array]:
        """A matrix, and which of its columns are already their codes.

        Taking them at once spares pandas' cost for each column, which is most of a short table's.
        """
        types, (lower, upper, whole) = frame.dtypes.tolist(), self._limits
        numeric = [isinstance(types[k], np.dtype) and types[k].kind in "iuf" for k in positions]
        done = np.array(numeric, dtype=bool) & (lower <= upper)
        chosen = np.compress(done, positions).tolist()
        block = frame if chosen == list(range(len(types))) else frame.take(chosen, axis=1)
        matrix = np.zeros((len(frame), len(positions)))
        matrix[:, done] = block.to_numpy(dtype=np.float64)
        faults = (matrix < lower) | (matrix > upper) | ((whole > 0) & (np.floor(matrix) < matrix))
        return matrix, done & ~faults.any(axis=0)

    def decode(self, matrix: Array, index: Any = None) -> pd.DataFrame:
        """Turn an (n, k) matrix back into a table with the original names and dtypes."""
        decoded = {c.name: c.decode(matrix[:, k]) for k, c in enumerate(self.columns)}
        frame = from_columns(decoded, pd.RangeIndex(len(matrix)))
        if index is not None:
            frame.index = index
        return frame

"""Telling the columns that name a person or a record from labels and measurements.

Counts alone cannot: 300 patients with three visits each look like 300 diagnoses. So the evidence
is the form of the cells, the words of the column's name, and how other columns follow it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data import cells, date_numbers, screening, vocabulary
from kcef_graph._data.support import FEW_VALUES

_PERSONAL_FORMS = re.compile(
    "|".join(
        [
            r".*[^@\s]@[\w-]+\.[\w.-]+.*",  # an e-mail address
            r"\d{3}-\d\d-\d{4}",  # a social security number
            r"\+\d[-\d ().]{7,}|\(?\d{2,5}\)?[- ]\d{3,4}[- ]\d{4}|0\d{2,4}[- /]?\d{6,8}",  # a phone
            r"\d{3}\.\d{3}\.\d{4}|(?:\d{4}[- ]){3}\d{3,4}",  # a phone or a card
            r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?",  # an IBAN
            r"(?:\d{1,3}\.){3}\d{1,3}|(?:[\da-fA-F]{2}:){5}[\da-fA-F]{2}",  # a network address
            r"(?=.*[a-fA-F])(?=.*\d)[\da-fA-F-]{16,}",  # a UUID or a hash
            r"(?i:\d+\w?,? .+ (?:street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|blvd)\b.*)",
        ]
    )
)
_CAPITALISED = r"[A-ZÀ-Þ](?:[^\W\dA-Z_]|['’-][^\W\d_])+"
_FULL_NAME = re.compile(rf"{_CAPITALISED},? (?:[A-Z]\.? )?{_CAPITALISED}(?: {_CAPITALISED})?")
_SERIAL = re.compile(r"[^\W\d_]+[-_ #]?\d\w*|(?=.*\d)(?=.*[^\W\d])\w{6,}")
_SAMPLE_VALUES = 200
_SAMPLE_ROWS = 20_000
_PERSONAL_DIGITS = 6
"""A number this long is an identifier if its name says phone, account or the like."""
_NAMELESS_DIGITS = 8
"""A number this long may be one whatever its name."""
_FIRST_SERIAL = 10_000
"""Consecutive numbers from here on are no years or ranks."""
_EPOCH_SECONDS = (6e8, 2.2e9)
"""Unix times from 1989 to 2039."""
_MOST_VISITS = 20
"""Where nothing else speaks for it, an identifier has at most this many rows a value."""
_LARGEST_SHARE = 0.2
"""No subject has more than this share of the rows, as a label or a household's size may."""
_LEAST_SUBJECTS = 5


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A column of text or whole numbers, with each row's index into its distinct `values`."""

    frame: pd.DataFrame
    position: int
    dtype: Any
    rows: Array
    values: list[Any]

    @cached_property
    def words(self) -> set[str]:
        return set(vocabulary.words(self.frame.columns[self.position]))

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.rows[self.rows >= 0])

    @cached_property
    def numbers(self) -> Array | None:
        """The distinct values, if they are all numbers."""
        if self.dtype.kind in "iuf":
            return np.array(self.values, dtype=float)
        if any(cells.number(value) is None for value in self.values):
            return None
        found = np.array([cells.number(value) for value in self.values])
        return np.asarray(found[~np.isnan(found)])

    @property
    def is_many(self) -> bool:
        even = self.counts.max() <= _LARGEST_SHARE * self.counts.sum()
        return len(self.values) > FEW_VALUES and bool(even)

    def share_like(self, pattern: re.Pattern[str]) -> float:
        sample = self.values[:_SAMPLE_VALUES]
        return float(np.mean([bool(pattern.fullmatch(str(v).strip()[:200])) for v in sample]))

    def is_identifier(self) -> bool:
        if self.numbers is None:
            return self._is_text_identifier()
        whole = np.isfinite(self.numbers) & (self.numbers == np.floor(self.numbers))
        if len(self.numbers) <= 2 or not whole.all():
            return False
        return self._is_numeric_identifier(self.numbers)

    def _is_text_identifier(self) -> bool:
        if self.share_like(_PERSONAL_FORMS) >= 0.5:
            return True
        if len(self.values) <= 2 or screening.holds_times(pd.Series(self.values, dtype=object)):
            return False
        if self._is_named_key():
            return True
        if self.words & vocabulary.LABELS:
            return False
        if self._is_named_subject() and self.share_like(re.compile(r".*\d.*")) == 1:
            return True
        personal = vocabulary.PERSONAL_TEXTS | vocabulary.PERSONAL_NUMBERS
        if self.is_many and (self._is_named_subject() or self._ends_in(personal)):
            return True
        if not self.is_many or np.median(self.counts) > _MOST_VISITS:
            return False
        if self.share_like(_FULL_NAME) >= 0.9:
            return True
        return self.share_like(_SERIAL) >= 0.9 and self._settles_another_column()

    def _is_numeric_identifier(self, numbers: Array) -> bool:
        if self._is_named_key():
            return True
        if self.words & (vocabulary.LABELS | vocabulary.AMOUNTS):
            return False
        if self.is_many and self._is_named_subject():
            return True
        positive = numbers[numbers > 0]
        if not len(positive) or date_numbers.look_like_dates(numbers):
            return False
        digits = np.floor(np.log10(positive)) + 1
        usual = np.median(digits)
        # Amounts differ in length, or are rounded.
        one_length = np.mean(digits == usual) >= 0.8 and digits.max() <= usual + 1
        if self._ends_in(vocabulary.PERSONAL_NUMBERS) and usual >= _PERSONAL_DIGITS:
            return bool(one_length or usual >= _NAMELESS_DIGITS)
        if not (self.is_many and one_length and np.mean(positive % 10 == 0) < 0.5):
            return False
        if np.ptp(numbers) == len(numbers) - 1 and numbers.min() >= _FIRST_SERIAL:
            return bool(np.ptp(self.counts) == 0 or usual >= _NAMELESS_DIGITS)
        seconds = positive / 1000 ** max((usual - 9) // 3, 0)
        is_epoch = _EPOCH_SECONDS[0] < seconds.min() and seconds.max() < _EPOCH_SECONDS[1]
        return bool(usual >= _NAMELESS_DIGITS and not is_epoch and not self._follows_a_number())

    def _ends_in(self, wanted: Collection[str]) -> bool:
        return vocabulary.ends_in(self.frame.columns[self.position], wanted)

    def _is_named_key(self) -> bool:
        """As id and patient_id are. A few site_ids are labels, and so is any state_id."""
        others = self.words - vocabulary.KEYS - vocabulary.SERIALS
        if not self.words & vocabulary.KEYS or others & vocabulary.LABELS:
            return False
        return self.is_many or (
            others <= vocabulary.SUBJECTS and len(self.values) >= _LEAST_SUBJECTS
        )

    def _is_named_subject(self) -> bool:
        """As patient, customer_no and last_name are, but not patient_age."""
        others = self.words - vocabulary.SERIALS
        is_name = "name" in others and self.numbers is None
        allowed = vocabulary.SUBJECTS | vocabulary.NAME_PARTS if is_name else vocabulary.SUBJECTS
        return bool(others) and others <= allowed

    def _others(self) -> list[pd.Series]:
        head = self.frame.iloc[:_SAMPLE_ROWS]
        return [column for k, (_, column) in enumerate(head.items()) if k != self.position]

    def _settles_another_column(self) -> bool:
        """Whether another column is constant within each value, as a patient's sex is."""
        keys = self.rows[:_SAMPLE_ROWS]
        for column in self._others():
            codes = _factorized(column)[0]
            known = (keys >= 0) & (codes >= 0)
            if not known.any():
                continue
            distinct = len(pd.unique(keys[known]))
            pairs = len(pd.unique(keys[known] * len(codes) + codes[known]))
            # A second name for the same labels, such as their code, says nothing.
            is_coarser = len(pd.unique(codes[known])) < distinct
            uncommon = 1 - np.bincount(codes[known]).max() / known.sum()
            chance_breaches = (known.sum() - distinct) * uncommon
            if pairs == distinct and is_coarser and chance_breaches >= 10:
                return True
        return False

    def _follows_a_number(self) -> bool:
        """Whether the ranks go with another column's, as a measurement's may."""
        head = self.rows[:_SAMPLE_ROWS]
        first_rows = np.unique(head, return_index=True)[1][int(head.min() < 0) :]
        own = pd.Series([cells.number(self.values[k]) for k in head[first_rows]]).rank()
        for column in filter(cells.has_numbers, self._others()):
            other = pd.Series(column.to_numpy(float, na_value=np.nan)[first_rows]).rank()
            count = int((own + other).count())
            varies = count > FEW_VALUES and other.nunique() > 1
            if varies and abs(own.corr(other)) > max(0.5, 4 / np.sqrt(count)):
                return True
        return False


def _factorized(column: pd.Series) -> tuple[Array, Any]:
    try:
        rows, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # cells that are lists, which are left out anyway
        return np.full(len(column), -1), pd.Index([])
    return rows, values


def find_identifiers(frame: pd.DataFrame, exempt: Collection[int] = ()) -> list[int]:
    """The positions of the columns that name a person or a record, repeated or not."""
    found = []
    for position, (_, column) in enumerate(frame.items()):
        if position in exempt or not _may_identify(column):
            continue
        rows, values = _factorized(column)
        candidate = _Candidate(frame, position, column.dtype, rows, values.tolist())
        if len(values) and candidate.is_identifier():
            found.append(position)
    return found


def _may_identify(column: pd.Series) -> bool:
    if column.dtype.kind != "f":
        return column.dtype.kind in "iuOU"
    head = column.iloc[:_SAMPLE_VALUES].to_numpy(float, na_value=np.nan)
    return not (np.floor(head) < head).any()

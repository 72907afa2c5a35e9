"""The effect of one level of a treatment against another."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.parallel import single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.cells import plain
from kcef_graph._data.names import listing, name_index
from kcef_graph._data.roles import Roles
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._data.types import Companions, Graph, Kinds, PerRow, Table
from kcef_graph._queries.effects.comparing import LEAST_ROWS, Contrast
from kcef_graph._queries.effects.overlap import warn_of_overlap
from kcef_graph._queries.effects.passing import BeyondFollowUp, check_horizon
from kcef_graph._queries.effects.question import LEAST_UNITS, Question
from kcef_graph._queries.effects.scales import Comparison, Scale
from kcef_graph._queries.effects.study import Split, Study
from kcef_graph._queries.estimate import Estimate

_HEADINGS = ["value", "error", "lower", "upper"]
_LEVEL = 0.95
_WORDS = {"difference": "difference in", "ratio": "ratio of", "odds": "odds ratio for"}
_ENOUGH = f"{LEAST_ROWS} rows in each arm, from at least {LEAST_UNITS} groups if there are any"


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Estimate):
    """An `Estimate` from `kg.effect`. Its error is that of sampling the table's rows or groups.

    Its `value`, `error`, `bounds`, `degrees` and `logarithmic` are as there. A ratio of 0 or
    infinity, from an arm without events, has an interval but no error.

    Attributes:
        description: What is compared with what, on which label and `scale`.
        arms: The outcome had everyone got each treatment, the control first: its `value`, `error`
            and 95% limits `lower` and `upper`.
        by: The same columns for the effect in each subgroup; `None` if none were asked for.
        individual: For each row, the fitted effect at its covariates. These have no interval.
        adjusted_for: The columns that block the back-door paths.
        overlap: The share of rows whose chance of each treatment was at least 2.5%.

    >>> trial = pd.DataFrame({"t": table["x"] > 0, "y": table["y"]})
    >>> found = kg.effect(trial, [("t", "y")], "t", "y")
    >>> found.description
    'the difference in the mean of y, with t = True against t = False'
    >>> found.arms["value"].round().tolist(), found.adjusted_for, len(found.individual)
    ([-2.0, 2.0], (), 300)
    """

    description: str = field(kw_only=True)
    scale: Scale = field(kw_only=True)
    arms: pd.DataFrame = field(kw_only=True)
    by: pd.DataFrame | None = field(kw_only=True)
    individual: pd.Series = field(kw_only=True)
    adjusted_for: tuple[Hashable, ...] = field(kw_only=True)
    overlap: float = field(kw_only=True)
    _comparison: Comparison = field(kw_only=True)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        figures = f"{self.value:g}" if np.isnan(self.error) else self._figures()
        return f"<Effect {figures} (95% interval {lower:.3g} to {upper:.3g}): {self.description}>"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The ends of a confidence interval that holds the true effect with probability `level`.

        It is uneven for a ratio, and where events are few.

        >>> trial = pd.DataFrame({"t": np.arange(300) % 2, "died": np.arange(300) == 0})
        >>> np.round(kg.effect(trial, "t -> died", "t", "died").interval(), 2).tolist()
        [-0.04, 0.02]
        """
        return self._comparison.interval(self.scale, level)


def _contrast(
    study: Study, values: Sequence[Hashable] | None, among_treated: bool, q: float | None
) -> Contrast:
    column = study.schema.columns[study.treatment]
    if values is None and len(column.levels) > 2:
        raise DataError(
            f"The treatment {column.name!r} has the levels {listing(column.levels)}. Name two with "
            "values=(control, treated)."
        )
    codes = np.arange(2.0) if values is None else column.encode(list(values), strict=True)
    if len(codes) != 2 or not np.ptp(codes) > 0:
        raise DataError(f"values= must be two different levels of {column.name!r}, not {values!r}.")
    contrast = Contrast(study, codes, among_treated, q)
    if not contrast.is_possible(study.sample.values, np.ones(len(study.sample), dtype=bool)):
        raise DataError(
            f"Too few rows or groups have {column.name!r} = {listing(_labels(contrast))}. An "
            f"effect needs {_ENOUGH}. Merge levels, or gather more."
        )
    return contrast


def _labels(contrast: Contrast) -> list[Hashable]:
    levels = contrast.study.schema.columns[contrast.study.treatment].levels
    return [levels[int(code)] for code in contrast.codes]


def _describe(contrast: Contrast, scale: Scale) -> str:
    name = contrast.study.schema.names[contrast.study.treatment]
    control, treated = (f"{name} = {label!r}" for label in _labels(contrast))
    among = f", among rows with {treated}" if contrast.among_treated else ""
    outcome = contrast.study.response.describe(contrast.q)
    return f"the {_WORDS[scale]} {outcome}, with {treated} against {control}{among}"


def _check_scale(contrast: Contrast, scale: Scale) -> None:
    response = contrast.study.response
    if scale == "odds" and (not response.is_binary or contrast.q is not None):
        raise DataError(
            f"Odds need a probability, and not {response.describe(contrast.q)}. Name one of the "
            "outcome's values with level=, without quantile=, or choose another scale."
        )


def _check_signs(contrast: Contrast, comparison: Comparison, scale: Scale) -> None:
    least = comparison.values.min()
    if scale == "ratio" and (least < 0 or (least == 0 and comparison.event is None)):
        raise DataError(
            f"A ratio needs two positive values, but under one treatment {least:.3g} is "
            f"{contrast.study.response.describe(contrast.q)}. Use scale='difference'."
        )


def _subgroups(contrast: Contrast, by: Hashable) -> Array:
    """The codes of the levels."""
    study = contrast.study
    codes = study.sample.values[:, study.schema.index(by)]
    levels = np.unique(codes[~np.isnan(codes)])
    if len(levels) > FEW_VALUES and not study.schema[by].levels:
        raise DataError(
            f"by= names {by!r}, which has {len(levels):,} values. Group them, as pandas.cut does."
        )
    return levels


def _in_subgroups(
    contrast: Contrast, split: Split, by: Hashable, levels: Array
) -> list[Comparison | None]:
    codes = split.values[:, contrast.study.schema.index(by)]
    return [_in_subgroup(contrast, split, rows) for rows in codes == levels[:, None]]


def _in_subgroup(contrast: Contrast, split: Split, rows: Array) -> Comparison | None:
    if not contrast.is_possible(split.values, rows):
        return None
    try:
        return contrast.compare(split, rows).comparison
    except BeyondFollowUp:
        return None


def _by_level(
    contrast: Contrast, splits: list[list[Comparison | None]], index: pd.Index, scale: Scale
) -> pd.DataFrame:
    figures = np.full((len(index), len(_HEADINGS)), np.nan)
    too_small = []
    for k, found in enumerate(zip(*splits, strict=True)):
        if None in found:
            too_small.append(plain(index[k]))
            continue
        comparison = Comparison.pooled(found, contrast.study.imputer is not None)
        _check_signs(contrast, comparison, scale)
        estimate = comparison.estimate(scale)
        figures[k] = estimate.value, estimate.error, *comparison.interval(scale, _LEVEL)
    if too_small:
        warn(
            f"There is no estimate where {index.name!r} is {listing(too_small)}. A subgroup needs "
            f"{_ENOUGH}, and followed far enough. Merge such levels with others.",
            DataWarning,
        )
    return pd.DataFrame(figures, index, _HEADINGS)


def _arms(contrast: Contrast, comparison: Comparison) -> pd.DataFrame:
    index = name_index(_labels(contrast)).set_names([contrast.study.nodes[0].task.name])
    limits = comparison.limits(_LEVEL)
    if contrast.study.response.span[0] >= 0:
        limits = limits.clip(min=0)
    figures = np.column_stack([comparison.values, comparison.errors, *limits])
    return pd.DataFrame(figures, index, _HEADINGS)


def effect(
    data: Table,
    graph: Graph,
    treatment: Hashable,
    outcome: Hashable,
    *,
    values: Sequence[Hashable] | None = None,
    among: Literal["all", "treated"] = "all",
    quantile: float | None = None,
    level: Hashable | None = None,
    horizon: Hashable | None = None,
    scale: Scale = "difference",
    by: Hashable | None = None,
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    events: Companions = None,
    exposure: Companions = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Effect:
    """The outcome's mean had everyone got `values[1]`, against its mean had they got `values[0]`.

    Args:
        data: A table, as in `kg.fit`. Gaps are multiply imputed, from all the graph's columns.
        graph: What causes what. A node that the table lacks is unobserved, and `a <-> b` is a
            hidden cause of both.
        treatment: A column with a few values.
        outcome: A number, or labels. Of two labels, the later one counts as 1.
        values: The control and the treated level; of two levels, by default in their order.
        among: `"treated"` gives the effect on those who got `values[1]`.
        quantile: A probability, to compare this quantile of the outcome in place of its mean.
        level: A level of the outcome, to compare its probability.
        horizon: A value of the outcome, to compare the probability of passing it. A censored
            outcome needs this or `quantile`.
        scale: `"ratio"` divides the two arms, and `"odds"` divides the odds of two probabilities.
            Their intervals are formed on the log scale.
        by: A column of a few values, settled before the treatment, for an effect in each.
        columns: Column types by name, as in `kg.fit`.
        weights: As in `kg.fit`.
        counts: As in `kg.fit`.
        groups: As in `kg.fit`. The interval allows for them, however few. They may be a node.
        events: As in `kg.fit`. Censoring may depend on the treatment and the columns adjusted for.
        exposure: As in `kg.fit`, for the outcome, whose rate per unit then takes its mean's place.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        n_jobs: How many processes to use, as in joblib. It never changes the result.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Returns:
        The estimate, with its standard error. Poor overlap gives a `DataWarning`.

    Raises:
        GraphError: No observed columns block the back doors. The message names an open path.
        DataError: The treatment, the outcome or the subgroups cannot be used as they are; or
            the horizon or the quantile lies beyond the follow-up.

    >>> trial = table.assign(t=np.arange(300) % 2).eval("y = y + 3 * t")
    >>> low, high = kg.effect(trial, [("x", "y"), ("t", "y")], "t", "y").interval()
    >>> 2.5 < low < high < 3.5
    True
    """
    if among not in ("all", "treated"):
        raise ValueError(f"among must be 'all' or 'treated', not {among!r}.")
    if quantile is not None and not 0 < quantile < 1:
        raise ValueError(f"quantile must lie strictly between 0 and 1, not {quantile!r}.")
    if scale not in get_args(Scale):
        raise ValueError(f"scale must be one of {listing(get_args(Scale))}, not {scale!r}.")
    fitting, splitting, filling = streams(rng, 3)
    question = Question(
        graph, treatment, outcome, columns, False, level, by, horizon, quantile is not None
    )
    roles = Roles(weights, counts, groups, encoding=encoding, events=events, exposure=exposure)
    study = Study.of(data, question, roles, fitting, n_jobs, progress)
    contrast = _contrast(study, values, among == "treated", quantile)
    _check_scale(contrast, scale)
    levels = np.empty(0) if by is None else _subgroups(contrast, by)

    everyone = np.ones(len(study.sample), dtype=bool)
    overall = []
    subgroups = []
    for split in study.splits(splitting, n_jobs, progress):
        overall.append(single_threaded(contrast.compare, split, everyone))
        if by is not None:
            subgroups.append(single_threaded(_in_subgroups, contrast, split, by, levels))
    comparison = Comparison.pooled([f.comparison for f in overall], study.imputer is not None)
    check_horizon(study, split)
    _check_signs(contrast, comparison, scale)
    poor = np.mean([found.poor for found in overall], axis=0) > 0.5
    warn_of_overlap(study, poor, split.values, f"one of the values of {treatment!r}")
    by_level = None
    if by is not None:
        by_level = _by_level(contrast, subgroups, pd.Index(study.schema[by].decode(levels)), scale)
    return Effect(
        **vars(comparison.estimate(scale)),
        description=_describe(contrast, scale),
        scale=scale,
        arms=_arms(contrast, comparison),
        by=by_level,
        individual=single_threaded(contrast.individual, split, scale, filling),
        adjusted_for=study.adjusted_for,
        overlap=1 - float(np.average(poor, weights=study.sample.weight)),
        _comparison=comparison,
    )

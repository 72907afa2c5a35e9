"""The effect of one level of a treatment against another."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.names import listing
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Graph, Kinds, PerRow, Table
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.protocol import Batch
from kcef_graph._queries.effects.study import Outcome, Split, Study
from kcef_graph._queries.estimate import Estimate

_LEAST_CHANCE, _POOR_CHANCE = 0.01, 0.025
"""No row stands for over a hundred others, and under the second it is counted as poor overlap."""
_LEAST_GROUPS, _PRIOR_ROWS = 5, 2.0
_SHARE_OF_ARMS = 1 / 3
"""Under half, since two nodes find an effect that varies even where it does not."""


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Estimate):
    """An `Estimate` from `kg.effect`. Its error is that of sampling the table's rows.

    Its `value`, `error` and `bounds` are as there.

    Attributes:
        individual: For each row, the fitted effect at its covariates. These have no interval.
        adjusted_for: The columns that block the back-door paths.
        overlap: The share of rows whose chance of each treatment was at least 2.5%.

    >>> trial = pd.DataFrame({"t": table["x"] > 0, "y": table["y"]})
    >>> found = kg.effect(trial, [("t", "y")], "t", "y")
    >>> found.adjusted_for, found.overlap, len(found.individual)
    ((), 1.0, 300)
    """

    individual: pd.Series = field(kw_only=True)
    adjusted_for: tuple[Hashable, ...] = field(kw_only=True)
    overlap: float = field(kw_only=True)


def _calibrated(chance: Array, taken: Array, prognosis: Array, weight: Array) -> Array:
    """Undo a propensity's shrinkage, by a logistic regression on its own logit and the prognosis.

    Bias is the product of the two nodes' errors, and both are mostly shrinkage.
    """
    offset = special.logit(chance.clip(1e-6, 1 - 1e-6))
    design, found = np.column_stack([np.ones(len(chance)), offset, prognosis]), np.zeros(3)
    for _ in range(8):
        fitted = special.expit(offset + design @ found)
        curvature = (design.T * (weight * fitted * (1 - fitted))) @ design + _PRIOR_ROWS * np.eye(3)
        found += np.linalg.solve(
            curvature, (weight * (taken - fitted)) @ design - _PRIOR_ROWS * found
        ).clip(-1, 1)
    return np.asarray(special.expit(offset + design @ found))


class _Arm(NamedTuple):
    """One level of the treatment.

    Attributes:
        target: Whether each row is of the population that the effect is for.
        stands_for: How many of those each row of the arm stands for; 0 in the other rows.
    """

    target: Array
    stands_for: Array
    logit: Array
    weight: Array

    def mean(self, observed: Array, predicted: Array) -> tuple[float, Array]:
        """The augmented inverse-propensity estimate, and each row's influence on it.

        The predictions are first corrected by a weighted regression, which also keeps a few large
        weights from throwing the estimate about.
        """
        weight, scale = self.weight * self.stands_for, observed.std() or 1.0
        terms = np.column_stack([predicted / scale, self.logit])
        terms -= np.average(terms, axis=0, weights=weight)
        prior = _PRIOR_ROWS * np.average(self.stands_for, weights=weight) * np.eye(2)
        slopes = np.linalg.solve(
            (terms.T * weight) @ terms + prior, (weight * (observed - predicted)) @ terms
        )
        fitted = predicted + terms @ slopes + np.average(observed - predicted, weights=weight)
        value, share = (
            np.average(fitted, weights=self.weight * self.target),
            np.average(self.target, weights=self.weight),
        )
        # A row's own pull on the correction hides part of its error.
        spread = np.vecdot(terms @ np.linalg.inv((terms.T * weight) @ terms + prior), terms)
        leverage = np.minimum(weight * (spread + 1 / weight.sum()), 0.5)
        errors = self.stands_for * (observed - fitted) / np.sqrt(1 - leverage)
        return float(value), (self.target * (fitted - value) + errors) / share

    def quantile(self, observed: Array, q: float) -> float:
        weight = self.weight * self.stands_for
        return float(
            np.quantile(observed, min(max(q, 0.0), 1.0), weights=weight, method="inverted_cdf")
        )


@dataclass(frozen=True, eq=False)
class _Contrast:
    study: Study
    outcome: Outcome
    codes: Array
    among_treated: bool
    q: float | None

    def _predicted(self, split: Split, code: float, what: Callable[[Batch], Array]) -> Array:
        result = np.empty(len(split.values))
        for rows, _, outcome in split.folds:
            for block, batch in self.study.batches(outcome, split.values[rows], code):
                result[rows[block]] = what(batch)
        return result

    def _chances(self, split: Split) -> Array:
        result = np.empty((2, len(split.values)))
        for rows, treatment, _ in split.folds:
            for block, batch in self.study.batches(treatment, split.values[rows]):
                logs = [
                    batch.logpdf(np.full(batch.size, code), np.arange(batch.size))
                    for code in self.codes
                ]
                result[:, rows[block]] = np.exp(logs)
        return result

    def _at_quantile(
        self, split: Split, code: float, arm: _Arm, y: Array, q: float
    ) -> tuple[float, Array]:
        """Correct the cdf at a first guess, and move along the arm's weighted quantiles by that."""
        guess, weight = arm.quantile(y, q), arm.weight * arm.stands_for
        below = 1.0 * (y <= guess)
        mass, influence = arm.mean(
            below, self._predicted(split, code, partial(self.outcome.cdf, value=guess))
        )
        rank, reach = (
            q + np.average(below, weights=weight) - mass,
            2.5 * np.sqrt(self.study.variance(influence)),
        )
        # Woodruff's slope needs no density, and so serves counts too.
        rise = arm.quantile(y, rank + reach) - arm.quantile(y, rank - reach)
        slope = rise / max(2 * float(reach), 1e-12)
        return arm.quantile(y, rank), -slope * influence

    def __call__(self, split: Split) -> tuple[float, float, Array]:
        """The estimate, its variance, and the rows with poor overlap."""
        study, weight = self.study, self.study.sample.weight
        y, taken = (
            self.outcome.observed(split.values[:, study.outcome]),
            split.values[:, study.treatment] == self.codes[:, None],
        )
        middle = float(np.median(y))
        what = self.outcome.mean if self.q is None else partial(self.outcome.cdf, value=middle)
        predicted = np.array([self._predicted(split, code, what) for code in self.codes])
        prognosis = predicted.mean(axis=0) / ((y.std() or 1.0) if self.q is None else 0.5)
        chances = np.array(
            [
                _calibrated(e, a, prognosis - prognosis.mean(), weight)
                for e, a in zip(self._chances(split), taken, strict=True)
            ]
        )
        target = taken[1] if self.among_treated else np.ones(len(y), dtype=bool)
        odds = (chances[1] if self.among_treated else 1.0) / chances
        ceiling = np.maximum(1 / _LEAST_CHANCE, 10 * np.median(odds, axis=1, keepdims=True))
        results = []
        for code, mean, chance, own in zip(
            self.codes, predicted, chances, taken * odds.clip(0, ceiling), strict=True
        ):
            arm = _Arm(
                target,
                own,
                special.logit(chance.clip(_LEAST_CHANCE / 10, 1 - _LEAST_CHANCE / 10)),
                weight,
            )
            results.append(
                arm.mean(y, mean)
                if self.q is None
                else self._at_quantile(split, code, arm, y, self.q)
            )
        (first, before), (second, after) = results
        poor = target & (odds > 1 / _POOR_CHANCE).any(axis=0)
        return second - first, float(study.variance(after - before)), poor

    def _per_row(self, node: Factor, values: Array, code: float) -> Array:
        def summary(batch: Batch) -> Array:
            if self.q is None:
                return self.outcome.mean(batch)
            rows = np.arange(batch.size)
            return self.outcome.observed(batch.quantile(np.full(batch.size, self.q), rows))

        return np.concatenate([summary(b) for _, b in self.study.batches(node, values, code)])

    def individual(self, split: Split, rng: np.random.Generator) -> pd.Series:
        """One node for both arms blurs what differs between them, and a node for each is noisy.
        Their errors partly cancel."""
        study, values = self.study, self.study.recorded(rng)
        shared = study.training.nodes[-1].factor
        means = np.array([self._per_row(shared, values, code) for code in self.codes])
        if arms := study.outcomes_by_arm(split, self.codes, rng):
            for mean, node, code in zip(means, arms, self.codes, strict=True):
                mean += _SHARE_OF_ARMS * (self._per_row(node, values, code) - mean)
        return pd.Series(means[1] - means[0], index=study.frame.index, name="effect")


def _codes(study: Study, values: Sequence[Hashable] | None) -> Array:
    column, sample = study.schema.columns[study.treatment], study.sample
    if values is None and len(column.levels) > 2:
        raise DataError(
            f"The treatment {column.name!r} has the levels {listing(column.levels)}. Name two with "
            "values=(control, treated)."
        )
    codes = np.arange(2.0) if values is None else column.encode(list(values), strict=True)
    if len(codes) != 2 or not np.ptp(codes) > 0:
        raise DataError(f"values= must be two different levels of {column.name!r}, not {values!r}.")
    for code in codes:
        if (
            count := len(np.unique(sample.group[sample.values[:, study.treatment] == code]))
        ) < _LEAST_GROUPS:
            raise DataError(
                f"Only {count} rows or groups have {column.name!r} = {column.levels[int(code)]!r}, "
                f"and an effect needs {_LEAST_GROUPS}. Merge levels, or gather more."
            )
    return codes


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
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Effect:
    """The outcome's mean had everyone got `values[1]`, less its mean had they got `values[0]`.

    Args:
        data: A table, as in `kg.fit`. Gaps are multiply imputed.
        graph: What causes what. A node that the table lacks is unobserved.
        treatment: A column with a few values.
        outcome: A number, or labels. Of two labels, the later one counts as 1.
        values: The control and the treated level; of two levels, by default in their order.
        among: `"treated"` gives the effect on those who got `values[1]`.
        quantile: A probability, to compare this quantile of the outcome in place of its mean.
        level: A level of the outcome, to compare its probability.
        columns: Column types by name, as in `kg.fit`.
        weights: As in `kg.fit`.
        counts: As in `kg.fit`.
        groups: As in `kg.fit`. The error allows for them.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        n_jobs: How many processes to use, as in joblib. It never changes the result.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Returns:
        The estimate, with its standard error. Poor overlap gives a `DataWarning`.

    Raises:
        GraphError: No observed columns block the back doors. The message names an open path.
        DataError: The treatment or the outcome cannot be used as it is.

    >>> trial = table.assign(t=np.arange(300) % 2).eval("y = y + 3 * t")
    >>> low, high = kg.effect(trial, [("x", "y"), ("t", "y")], "t", "y").interval()
    >>> 2.5 < low < high < 3.5
    True
    """
    if among not in ("all", "treated"):
        raise ValueError(f"among must be 'all' or 'treated', not {among!r}.")
    if quantile is not None and not 0 < quantile < 1:
        raise ValueError(f"quantile must lie strictly between 0 and 1, not {quantile!r}.")
    fitting, splitting, filling = streams(rng, 3)
    columns = Outcome.kinds(columns, outcome, level)
    study = Study.of(
        data,
        graph,
        (treatment, outcome),
        columns,
        Roles(weights, counts, groups, encoding=encoding),
        True,
        fitting,
        n_jobs,
        progress,
    )
    contrast = _Contrast(
        study, Outcome.of(study, level), _codes(study, values), among == "treated", quantile
    )
    results = []
    for split in study.splits(splitting, n_jobs, progress):
        results.append(single_threaded(contrast, split))
    estimates, variances, poor = map(np.array, zip(*results, strict=True))
    poor = poor.mean(axis=0) > 0.5
    study.warn_of_overlap(poor, split.values, f"one of the values of {treatment!r}")
    value, error = map(float, study.pooled(estimates, variances))
    overlap = 1 - float(np.average(poor, weights=study.sample.weight))
    individual = single_threaded(contrast.individual, split, filling)
    return Effect(
        value, error, individual=individual, adjusted_for=study.adjusted_for, overlap=overlap
    )

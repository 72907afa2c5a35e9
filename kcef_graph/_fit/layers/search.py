"""Choosing on held-out rows which parents some layers read, and how long they learn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.layers.training import Recipe
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Folds, Rows, Sample
from kcef_graph._laws.learned import Learned
from kcef_graph._numerics.hashes import row_hashes

Law = TypeVar("Law", bound=Learned)
_Fitted = TypeVar("_Fitted", bound=Learned, covariant=True)


def log_likelihoods(law: Learned, x: Array, y: Array) -> Array:
    return law.given(np.ascontiguousarray(x)).logpdf(y, np.arange(len(y)))


class Family(Protocol[_Fitted]):
    """A way to make a law of some layers."""

    def fit(self, sample: Sample, recipe: Recipe) -> _Fitted: ...

    def unwarped(self) -> Self:
        """On the columns as they are. This and `rigid` give the same object if it is so already."""
        ...

    def rigid(self) -> Self:
        """With one shape for all rows."""
        ...


class Trial(NamedTuple, Generic[Law]):
    """A law that was fitted without the held-out rows, and their log-likelihoods under it."""

    family: Family[Law]
    recipe: Recipe
    law: Law
    held_out: Array
    value: float
    starts: int = c.LAYER_STARTS

    def again(self, rows: Rows) -> list[Law]:
        """Some laws from all of the rows. Their starts differ, so their average errs less."""
        sample, recipe = rows.split(c.LAYER_ROWS)[0], self.recipe
        recipes = (recipe._replace(seed=recipe.seed + k) for k in range(self.starts))
        return [self.family.fit(sample, own) for own in recipes]


def _best(*trials: Trial[Law]) -> Trial[Law]:
    return max(trials, key=lambda trial: trial.value)


@dataclass(frozen=True, eq=False)
class _Search:
    """`sample` begins with the rows of the `folds`, and may hold more."""

    sample: Sample
    folds: Folds
    design: Design
    rng: np.random.Generator

    @cached_property
    def _held(self) -> Sample:
        return self.sample[self.folds.held]

    def trial(
        self, family: Family[Law], columns: Array, steps: int, shifts: tuple[int, ...] = ()
    ) -> Trial[Law]:
        recipe = Recipe(columns, steps, int(self.rng.integers(2**62)), shifts)
        law = family.fit(self.sample[len(self._held) :], recipe)
        held_out = log_likelihoods(law, self._held.x, self._held.y)
        return Trial(family, recipe, law, held_out, self.folds.mean(held_out))

    def _needed(self, trial: Trial[Law]) -> Array:
        """The columns of each parent that matters beside the others that do.

        What the others do not linearly foresee of a parent is shuffled among the held-out rows.
        """
        columns, (x, y) = trial.recipe.columns, (self._held.x, self._held.y)
        owners, order = self.design.column, self.rng.permutation(len(y))

        def loss(parent: int) -> float:
            own, others = columns[owners[columns] == parent], columns[owners[columns] != parent]
            known, shuffled = np.column_stack([np.ones(len(y)), x[:, others]]), x.copy()
            errors = x[:, own] - known @ np.linalg.lstsq(known, x[:, own])[0]
            shuffled[:, own] += errors[order] - errors
            losses = trial.held_out - log_likelihoods(trial.law, shuffled, y)
            return self.folds.mean(losses.clip(-c.MOST_LOSS, c.MOST_LOSS))

        parents = np.unique(owners[columns])
        losses = np.array([loss(parent) for parent in parents])
        least = max(c.NEEDED_LOSS, c.NEEDED_SHARE * losses.max())
        return np.asarray(columns[np.isin(owners[columns], parents[losses >= least])])

    def is_level(self, trial: Trial[Law], best: Trial[Law]) -> bool:
        """Whether the held-out rows cannot show that a trial is worse, and it hardly can be."""
        lag, error = best.value - trial.value, np.std(best.held_out - trial.held_out)
        return bool(lag < np.clip(2 * error / np.sqrt(len(self._held)), c.TIE, c.MOST_TIE))

    def pruned(self, best: Trial[Law]) -> Trial[Law]:
        """Without the needless parents, unless that does harm."""
        while 0 < len(columns := self._needed(best)) < len(best.recipe.columns):
            trial = self.trial(best.family, columns, best.recipe.steps)
            if trial.value < best.value - c.NEEDED_LOSS / 2:
                break
            best = trial
        return best

    def longer(self, trial: Trial[Law]) -> Trial[Law]:
        columns, steps, _, shifts = trial.recipe
        return self.trial(trial.family, columns, c.STEP_GROWTH * steps, shifts)

    def simplified(self, best: Trial[Law]) -> Trial[Law]:
        """With mere shifts, with no warp and with one shape, wherever that does as well."""
        columns, steps, *_ = best.recipe
        if shifts := self._shifts(best):
            trial = self.trial(best.family.unwarped(), columns, steps, shifts)
            best = trial if self.is_level(trial, best) else best
        for simpler in (type(best.family).unwarped, type(best.family).rigid):
            if (family := simpler(best.family)) is not best.family:
                trial = self.trial(family, columns, steps, best.recipe.shifts)
                best = trial if trial.value > best.value - c.TIE else best
        return best

    def _shifts(self, trial: Trial[Law]) -> tuple[int, ...]:
        """The columns that seem only to move the response, as a delay or a mean does.

        The log-density's slope in such a column is a multiple of its slope in the response.
        """
        batch, y = trial.law.given(np.ascontiguousarray(self._held.x)), self._held.y
        _, d_y, d_x = batch.value_and_gradient(y, np.arange(len(y)))
        is_shift = (d_y @ d_x) ** 2 > c.SHIFT_SHARE * (d_y @ d_y) * np.square(d_x).sum(axis=0)
        return tuple(k for k in trial.recipe.columns.tolist() if is_shift[k])


def tune_layers(
    family: Family[Law],
    rows: Rows,
    folds: Folds,
    design: Design,
    rival: float,
    rng: np.random.Generator,
) -> Trial[Law] | None:
    """The best layers of a family; None once they seem unable to reach the `rival`.

    That is a mean log-likelihood of the held-out rows.
    """
    least = c.LAYER_GROUPS + c.GROUPS_A_PARENT * design.parents
    if not design.width or rows.count < least:
        return None
    if len((sample := rows.split(c.LAYER_ROWS)[0]).starts) < least:
        return None
    if len(np.unique(row_hashes(sample.x + 0.0))) <= c.LAYER_CASES:
        return None
    search = _Search(sample, folds, design, rng)
    best = search.trial(family, np.arange(design.width), c.PILOT_STEPS)
    if best.value < rival - c.PILOT_LAGS[0]:
        return None
    best = search.pruned(_best(best, search.longer(best)))
    if best.value < rival - c.PILOT_LAGS[1]:
        return None
    best = search.simplified(best)
    while best.recipe.steps < c.MOST_STEPS:
        if not search.is_level(trial := search.longer(best), best):
            break
        best = trial
    return best

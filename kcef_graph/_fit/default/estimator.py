"""The default estimator for a number, from top to bottom. `_fit.constants` holds its numbers.

1. Standardise the columns, and perhaps straighten their skew (`warping`).
2. Regress the response on the parents, with a line and with a Gaussian process (`location`).
3. Make three KCEFs (`parts`): a Student law around the line; a tilted one around the process, for
   shapes that move with the location; and a tilt of the response itself, for modes that stay put.
4. Average those that help on held-out rows (`stacking`).
5. Where a forest improves on the process (`correction`), offer the last two KCEFs again around it.
6. With many rows, offer a KCEF on learned features of the parents too (`layered`).

`tune` makes the choices in each step. `fit` estimates again only what is left: the regressions,
the scales and the tilts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.default.correction import tune_correction
from kcef_graph._fit.default.layered import Layered, LayeredPart
from kcef_graph._fit.default.location import locate, tune_process
from kcef_graph._fit.default.parts import Part, PartTuner, Unfinished, problems_on
from kcef_graph._fit.default.process import linear_gaussian_held_out
from kcef_graph._fit.default.stacking import stack
from kcef_graph._fit.default.warping import candidates
from kcef_graph._fit.layers.search import tune_layers
from kcef_graph._fit.likelihood import finish
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.rows import Folds, Rows, Sample
from kcef_graph._fit.scaling import magnifier, snap, standardiser
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import Mixture
from kcef_graph._numerics.warps import Warp


def _standardised(units: Warp, sample: Sample) -> Sample:
    return sample.having(snap(units(sample.values)))


class Average(NamedTuple):
    parts: list[Part | LayeredPart]
    shares: Array
    held_out: Array

    @classmethod
    def of(cls, parts: Sequence[Part | LayeredPart], folds: Folds) -> "Average":
        kept, shares, held_out = stack(np.array([part.held_out for part in parts]), folds)
        return cls([parts[index] for index in kept], shares, held_out)

    @classmethod
    def worthwhile(cls, parts: Sequence[Part | LayeredPart], folds: Folds) -> "Average":
        """Without the parts whose shape varies, if many rows show that they add next to nothing."""
        whole, rigid = cls.of(parts, folds), cls.of([p for p in parts if not p.varies], folds)
        is_needless = folds.mean(whole.held_out - rigid.held_out) < c.VARYING_GAIN
        return rigid if is_needless and len(folds.weight) >= c.VARYING_ROWS else whole


@dataclass(frozen=True, eq=False)
class DefaultSettings(Settings):
    units: Warp
    parts: list[Part]
    layered: list[LayeredPart]
    shares: Array
    """Of the parts, and then of any layered one."""

    def for_draft(self) -> "DefaultSettings":
        layered = [LayeredPart(part.trial._replace(starts=1)) for part in self.layered]
        return replace(self, layered=layered)


@dataclass(frozen=True, eq=False)
class DefaultEstimator:
    design: Design
    options: KCEF
    bounds: Bounds
    crowded: float | None = None
    """A bound near which the response spreads over many decades."""

    def _kernel_parts(self, tuner: PartTuner, sample: Sample) -> list[Part]:
        parts: list[Part] = []
        magnified, rng = self.crowded is not None, tuner.rng
        for candidate in candidates(sample, self.design, self.options.warp, magnified, rng):
            location, sketch, behind = candidate
            if behind and not candidate.evens_noise(sample, locate(tuner.rows, parts[-1].location)):
                break
            parts.append(tuner.part("linear", location, c.RESIDUAL, tilted=False))
            if sketch is not None:
                location = tune_process(sample, self.design, location, sketch, rng)
                parts.append(tuner.part("residual", location, c.RESIDUAL))
            parts.append(tuner.part("response", location, c.RESPONSE))
        return parts

    @staticmethod
    def _forest_parts(tuner: PartTuner, parts: list[Part]) -> list[Part]:
        """Around the best process, as corrected by a forest; none if no forest promises much."""
        processes = [part for part in parts if part.name == "residual"]
        best = max(processes, key=tuner.value, default=None)
        if not (corrected := best and tune_correction(tuner.rows, best.location, tuner.rng)):
            return []
        return [
            tuner.part("forest residual", corrected, c.RESIDUAL),
            tuner.part("forest response", corrected, c.RESPONSE),
        ]

    def _with_layers(self, tuner: PartTuner, warp: Warp, average: Average) -> Average:
        """Kernel parts that then add little are dropped, since they take most of a query's time."""
        folds, rival = tuner.folds, tuner.folds.mean(average.held_out)
        if len(average.parts) == 1:  # the kernels found nothing beyond a line
            rival += c.PILOT_LAGS[0]
        family = Layered(warp, tuner.bounds, varies=True)
        if not (trial := tune_layers(family, tuner.rows, folds, self.design, rival, tuner.rng)):
            return average
        alone = Average.of([average.parts[0], LayeredPart(trial)], folds)
        both = Average.of([*average.parts, LayeredPart(trial)], folds)
        if folds.mean(both.held_out - alone.held_out) < c.COMPANY_GAIN:
            return alone
        return both if folds.mean(both.held_out - average.held_out) > c.COMPANY_GAIN else average

    def tune(self, rows: Rows, rng: np.random.Generator) -> DefaultSettings:
        raw, magnified = rows.split()[0], self.crowded is not None
        units = plain = standardiser(raw.values, np.r_[self.design.indicator, False])
        if self.crowded is not None:
            units = plain.with_last(magnifier(raw.y, self.crowded))
        rows = rows.map(partial(_standardised, units))
        sample, y_units = rows.split()[0], units.columns(-1)
        low, high = (e if np.isinf(e) else float(snap(y_units(np.array(e)))) for e in self.bounds)
        folds, by_score = Folds.of(sample), self.options.objective == "score"
        tuner = PartTuner(rows, folds, self.design, (low, high), by_score, rng)

        parts = self._kernel_parts(tuner, sample)
        relevance = np.max([part.location.relevance for part in parts], axis=0)
        average = Average.worthwhile(parts, folds)
        if self.options.forest and (forest_parts := self._forest_parts(tuner, parts)):
            trial = Average.worthwhile([*average.parts, *forest_parts], folds)
            if folds.mean(trial.held_out - average.held_out) > c.FOREST_GAIN:
                average = trial
        if not by_score:
            average = self._with_layers(tuner, max(parts, key=tuner.value).location.warp, average)
        kept, shares, held_out = average
        yardstick = linear_gaussian_held_out(_standardised(plain, raw) if magnified else sample)
        if magnified:
            yardstick -= np.log(y_units.with_slope(raw.y)[1] * plain.width[-1])
        gain = folds.mean(held_out - yardstick[folds.held])
        order = np.argsort(-shares, kind="stable")
        description = " + ".join(f"{shares[k]:.2f} {kept[k].describe()}" for k in order)
        parts = [part for part in kept if isinstance(part, Part)]
        layered = [part for part in kept if isinstance(part, LayeredPart)]
        return DefaultSettings(gain, description, relevance, units, parts, layered, shares)

    def fit(self, rows: Rows, settings: DefaultSettings) -> Mixture:
        rows, parts = rows.map(partial(_standardised, settings.units)), settings.parts
        unfinished: list[Unfinished] = [rows.memo.get(part) or part.prepare(rows) for part in parts]
        problems = [u.problem for u in unfinished]
        choices = [p.rematched(part.choice) for p, part in zip(problems, parts, strict=True)]
        elsewhere = partial(problems_on, [u.without_rows() for u in unfinished])
        tilts = finish(problems, choices, *rows.split(), elsewhere)

        locations = list(dict.fromkeys(part.location for part in parts))
        components = [
            u.finished(tilt, locations.index(part.location))
            for part, u, tilt in zip(parts, unfinished, tilts, strict=True)
        ]
        regressions = [locate(rows, location).regression for location in locations]
        shares = list(settings.shares[: len(parts)])
        for part in settings.layered:
            for law in (laws := part.trial.again(rows)):
                components.append(replace(law.components[0], regression=len(regressions)))
                regressions.append(law.regressions[0])
                shares.append(settings.shares[-1] / len(laws))
        x_units, y_units = settings.units.columns(slice(-1)), settings.units.columns(-1)
        in_units = tuple(
            replace(r, x_warp=r.x_warp.after(x_units), y_warp=r.y_warp.after(y_units))
            for r in regressions
        )
        return Mixture(in_units, tuple(components), np.array(shares), self.bounds)

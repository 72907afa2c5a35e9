"""Layers that give the logits of a categorical node, pooled with those of its kernel."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.layers.search import Trial, tune_layers
from kcef_graph._fit.layers.training import Recipe, train
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Folds, Rows, Sample
from kcef_graph._laws.features import Features
from kcef_graph._laws.layers import Layers
from kcef_graph._laws.learned import Multinomial
from kcef_graph._numerics.warps import Warp

_SHARES = np.linspace(0, 1, 11)


@dataclass(frozen=True, eq=False)
class _Levels:
    """Its outputs are the logits, less the logs of the levels' frequencies."""

    offsets: Array
    common = 0

    @property
    def outputs(self) -> int:
        return len(self.offsets)

    def gradient(self, outputs: Array, y: Array) -> Array:
        gradient = -special.softmax(outputs + self.offsets[:, None].astype(np.float32), axis=0)
        gradient[y.astype(np.intp), np.arange(len(y))] += 1
        return np.asarray(gradient - c.TILT_PENALTY * outputs)

    def unwarped(self) -> Self:
        return self

    def rigid(self) -> Self:
        return self

    def fit(self, sample: Sample, recipe: Recipe) -> Multinomial:
        plain = _frequencies(self.offsets, sample.x.shape[1])
        return _adding(plain, train(self, sample, recipe), 1.0)


def _frequencies(offsets: Array, columns: int) -> Multinomial:
    logits = np.vstack([offsets, np.zeros((columns, len(offsets)))])
    return Multinomial(Warp.affine(), Features.constant(columns), logits, c.FARTHEST)


def _adding(law: Multinomial, layers: Layers, share: float) -> Multinomial:
    """The law with a share of the layers' outputs added to its logits."""
    levels = law.logits.shape[1]
    features = law.features.extended(levels, law.features.limit / c.MOST_LOGIT)
    logits = np.vstack([law.logits, share / features.gain[-1] * np.eye(levels)])
    return replace(law, features=features, logits=logits, layers=layers)


class Pooling(NamedTuple):
    """The layers have this `share` of the logits, and `gain` so many held-out nats a row."""

    trial: Trial[Multinomial]
    offsets: Array
    share: float
    gain: float

    def pooled(self, law: Multinomial, rows: Rows) -> Multinomial:
        starts = [own.layers for own in self.trial.again(rows) if own.layers]
        if self.share == 1:  # the kernel and the trees would only cost time
            law = replace(_frequencies(self.offsets, starts[0].box.shape[1]), x_warp=law.x_warp)
        logits = (1 - self.share) * law.logits
        logits[len(law.features.centres)] += self.share * self.offsets
        rest = replace(law, logits=logits)
        return _adding(rest, reduce(Layers.plus, starts), self.share / len(starts))


def tune_pooling(
    rows: Rows,
    folds: Folds,
    design: Design,
    offsets: Array,
    logits: Array,
    rng: np.random.Generator,
) -> Pooling | None:
    """`logits` are the kernel's, for the held-out rows. None if layers add nothing to them."""
    held = rows.split()[0][folds.held]

    def value(logits: Array) -> float:
        logs = special.log_softmax(logits, axis=1)
        return folds.mean(logs[np.arange(len(held)), held.y.astype(np.intp)])

    rival = value(logits)
    trial = tune_layers(_Levels(offsets), rows, folds, design, rival, rng)
    if not (trial and trial.law.layers):
        return None
    theirs = trial.law.layers(held.x) + offsets
    gains = np.array([value(logits + share * (theirs - logits)) for share in _SHARES]) - rival
    if gains.max() < c.TIE and rows.count < c.TYING_ROWS:
        return None
    best = np.flatnonzero(gains > gains.max() - c.TIE / 2)[-1]
    return Pooling(trial, offsets, float(_SHARES[best]), float(gains[best])) if best else None

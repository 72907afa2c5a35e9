"""The default estimator for a scalar node: fit a few KCEFs and average them."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import likelihood as path
from kcef_graph._fit.default.location import Frame
from kcef_graph._fit.default.parts import Builder, Candidate
from kcef_graph._fit.default.process import linear_gaussian_held_out
from kcef_graph._fit.default.stacking import stack
from kcef_graph._fit.protocol import Fit, Folds, Task
from kcef_graph._fit.rows import Source, Sums
from kcef_graph._fit.scaling import snap, squeezes_a_mode, standardiser, straighten_all
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.mixture import Mixture
from kcef_graph._numerics.warps import Warp

_FEW_ROWS, _FEW_CELLS = 800, 2000


def standardise_keyed(units: Warp, rows: Array) -> Array:
    return np.column_stack([snap(units(rows[:, :-1])), rows[:, -1]])


def _is_small(rows: Array) -> bool:
    """Whether both views are averaged. Elsewhere a second would double a large cost for little."""
    return len(rows) <= _FEW_ROWS or rows[:, :-1].size <= _FEW_CELLS


def _frames(task: Task, rows: Array) -> dict[str, Frame]:
    frames = {"": Frame(rows, Warp.stack([Warp.affine()] * rows.shape[1]))}
    if not task.estimator.warp or (warp := straighten_all(rows)).straight:
        return frames
    if not _is_small(rows) and squeezes_a_mode(warp.columns(-1), rows[:, -1]):
        return frames
    return frames | {"warped ": Frame(rows, warp)}


def _sketches(frames: dict[str, Frame], groups: Array, small: bool) -> dict[str, Array]:
    """The frames that go on, with the rough parameters of their locations."""
    shared = reduce(np.intersect1d, (frame.inliers for frame in frames.values()))
    vectors, likelihoods, start = {}, {}, None
    # Each sketch starts from the last, so the first has another turn before they are compared.
    for prefix in [*frames, *[""] * (len(frames) > 1 and not small)]:
        start, likelihoods[prefix] = frames[prefix].sketch(groups, shared, start)
        vectors[prefix] = start
    best = max(likelihoods, key=likelihoods.__getitem__)
    return vectors if small else {best: vectors[best]}


def _candidates(
    task: Task, rows: Array, rest: Source | None, folds: Folds, rng: np.random.Generator
) -> tuple[list[Candidate], Array]:
    """The candidates, a linear one first, and the parents' relevance to the location."""
    groups = task.groups if task.uses("bandwidths") else np.zeros_like(task.groups)
    task, frames = replace(task, groups=groups), _frames(task, rows)
    located = len(groups) and task.uses("location")
    sketches = _sketches(frames, groups, _is_small(rows)) if located else {}
    builder_for = partial(Builder, task, folds=folds, rng=rng, bandwidths={})
    candidates, relevance = [], np.zeros(len(groups))
    for prefix in sketches or frames:
        builder = builder_for(frames[prefix].linear())
        candidates.append(builder.plain(f"{prefix}linear"))
        if sketches:
            fitted, sharpness = frames[prefix].smooth(groups, rest, sketches[prefix], rng)
            builder, relevance = builder_for(fitted), np.maximum(relevance, sharpness)
            candidates.append(builder.residual(f"{prefix}residual"))
        if task.uses("response"):
            candidates.append(builder.response(f"{prefix}response"))
    return candidates, relevance


@dataclass(frozen=True, eq=False)
class _Gradients:
    """The statistic that carries a block of further rows into every candidate's tilt."""

    candidates: list[Candidate]
    bounds: Bounds

    def __call__(self, rows: Array) -> Sums:
        contexts = {view: view(rows[:, :-1]) for view in {c.view for c in self.candidates}}
        gradients = [
            c.gradient(contexts[c.view], rows[:, -1], self.bounds) for c in self.candidates
        ]
        return np.array(len(rows)), *gradients


def _final_weights(
    task: Task, candidates: list[Candidate], rest: Source | None, folds: Folds
) -> list[Array]:
    growing = [c for c in candidates if c.choice.method == "likelihood"]
    absorbed = {}
    if rest and growing and rest.count > folds.size / 2:
        light = [replace(c, problem=c.problem.without_rows()) for c in growing]
        count, *gradients = rest.total(_Gradients(light, task.bounds))
        absorbed = {
            c: path.absorb(c.problem.likelihood, folds, c.problem.score, c.choice, g, float(count))
            for c, g in zip(growing, gradients, strict=True)
        }
    refine = task.estimator.objective == "auto"
    return [
        absorbed[c] if c in absorbed else c.problem.finish(c.choice, refine) for c in candidates
    ]


def fit_adaptive(task: Task, rng: np.random.Generator) -> Fit[Mixture]:
    rows, rest = task.split()
    units = standardiser(rows, np.r_[task.indicator, False])
    x_units, y_units = units.columns(slice(-1)), units.columns(-1)
    rows, rest = snap(units(rows)), rest and rest.map(partial(standardise_keyed, units))
    lower, upper = (
        end if np.isinf(end) else float(snap(y_units(np.array(end)))) for end in task.bounds
    )
    inner, folds = replace(task, bounds=(lower, upper)), Folds.of(len(rows))

    candidates, relevance = _candidates(inner, rows, rest, folds, rng)
    kept, shares, held_out = stack(np.array([c.held_out for c in candidates]), len(rows))
    chosen = [candidates[index] for index in kept]
    views = list(dict.fromkeys(candidate.view for candidate in chosen))
    components = tuple(
        replace(candidate.with_weights(weights), regression=views.index(candidate.view))
        for candidate, weights in zip(
            chosen, _final_weights(inner, chosen, rest, folds), strict=True
        )
    )
    in_units = tuple(
        replace(view, x_warp=view.x_warp.after(x_units), y_warp=view.y_warp.after(y_units))
        for view in views
    )
    gain = np.mean(held_out - linear_gaussian_held_out(rows[:, :-1], rows[:, -1])[folds.held])
    settings = " + ".join(
        f"{shares[k]:.2f} {_describe(chosen[k])}" for k in np.argsort(-shares, kind="stable")
    )
    return Fit(Mixture(in_units, components, shares, task.bounds), float(gain), settings, relevance)


def _describe(candidate: Candidate) -> str:
    method, penalty = candidate.choice.method, candidate.choice.penalty
    return candidate.name if method == "none" else f"{candidate.name} ({method}, λ={penalty:.2g})"
